//! A GET request that follows redirects, for downloads.

use std::time::Duration;

use ureq::{
    Body,
    http::{
        HeaderMap, Response,
        header::{AUTHORIZATION, LOCATION},
    },
};

use crate::{Error, Lookup, Url, config};

const MOST_REDIRECTS: usize = 20;

/// Requests `url`. The timeout applies separately to the DNS lookup, the connection, and each read
/// and write, including reads of the returned body.
///
/// Redirects are followed here and not by ureq, because each host may need a different proxy.
pub fn get(
    url: &Url,
    headers: &HeaderMap,
    stall: Duration,
    variable: Lookup<'_>,
) -> Result<Response<Body>, Error> {
    let (mut url, stall) = (url.clone(), Some(stall));
    for _ in 0..=MOST_REDIRECTS {
        let config = config(&url.uri, variable)?.max_redirects(0);
        let config = config.timeout_resolve(stall).timeout_connect(stall);
        let agent = config.timeout_per_write(stall).timeout_per_read(stall).build().new_agent();
        let mut request = agent.get(&url.uri);
        for (name, value) in headers {
            request = request.header(name, value);
        }
        if let Some(authorization) = &url.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let answer = request.call()?;
        let Some(location) = answer.headers().get(LOCATION) else { return Ok(answer) };
        if !answer.status().is_redirection() {
            return Ok(answer);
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
