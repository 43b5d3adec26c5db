//! A GET request that follows redirects, for downloads.

use std::time::Duration;

use ureq::{
    Body,
    http::{
        HeaderMap, Response,
        header::{AUTHORIZATION, LOCATION},
    },
};

use crate::{EnvLookup, Error, Url, config};

const MAX_REDIRECTS: usize = 20;

/// Requests `url`. The timeout applies separately to the DNS lookup, the connection, and each read
/// and write, including reads of the returned body.
///
/// Redirects are followed here and not by ureq, because each host may need a different proxy.
pub fn get(
    url: &Url,
    headers: &HeaderMap,
    timeout: Duration,
    env_var: EnvLookup<'_>,
) -> Result<Response<Body>, Error> {
    let (mut url, timeout) = (url.clone(), Some(timeout));
    for _ in 0..=MAX_REDIRECTS {
        let config = config(&url.uri, env_var)?.max_redirects(0);
        let config = config.timeout_resolve(timeout).timeout_connect(timeout);
        let agent = config.timeout_per_write(timeout).timeout_per_read(timeout).build().new_agent();
        let mut request = agent.get(&url.uri);
        for (name, value) in headers {
            request = request.header(name, value);
        }
        if let Some(authorization) = &url.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let response = request.call()?;
        let Some(location) = response.headers().get(LOCATION) else { return Ok(response) };
        if !response.status().is_redirection() {
            return Ok(response);
        }
        let next = url.follow(&String::from_utf8_lossy(location.as_bytes()));
        let next = next.ok_or(Error::Redirect("is not to an http or https URL"))?;
        if url.is_secure() && !next.is_secure() {
            return Err(Error::Redirect("leads from https to plain http"));
        }
        url = next;
    }
    Err(Error::Redirect("leads on and on, more than 20 times"))
}
