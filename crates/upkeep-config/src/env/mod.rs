//! Environment variables in a config: reading their declarations from `env` tables and env files,
//! and checking that every template can be expanded.

mod addresses;
mod declaration;
mod dotenv;
mod exec_limits;
mod files;
mod foreman;
mod godotenv;
pub(crate) mod numbers;
mod scope;
mod secret;
mod table;

pub(crate) use declaration::read_inherit_env;
pub(crate) use dotenv::EnvSyntax;
pub use files::{EnvFileContents, read_env_files};
pub use foreman::foreman_assignment;
pub(crate) use scope::{ProjectVariables, Scope};
