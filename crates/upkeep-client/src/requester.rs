//! Who a client says that its commands come from.

use std::env;

use upkeep_core::Requester;
use upkeep_os::account;

use crate::Client;

/// The longest user name that is recorded, in characters.
const MAX_NAME: usize = 256;

/// On whose behalf a client acts.
#[derive(Debug, Clone, Copy)]
pub enum Principal {
    /// The user that this process runs as.
    User,
    /// The bearer of the token with this name.
    Token(&'static str),
    /// Nobody: it is a part of upkeep.
    Upkeep,
}

impl Client {
    /// Has its commands recorded as those of `principal`.
    #[doc(hidden)]
    #[must_use]
    pub fn on_behalf_of(self, principal: Principal) -> Self {
        Self { principal, ..self }
    }

    pub(crate) fn requester(&self) -> Option<Requester> {
        let clip = |name: String| name.chars().take(MAX_NAME).collect::<String>();
        match self.principal {
            Principal::User => {
                let sudo_user = env::var("SUDO_USER").ok().filter(|_| account::is_root());
                let sudo_user = sudo_user.filter(|name| !name.is_empty()).map(clip);
                Some(Requester::user(clip(account::current_user_name()), sudo_user))
            }
            Principal::Token(name) => Some(Requester::token(name)),
            Principal::Upkeep => None,
        }
    }
}
