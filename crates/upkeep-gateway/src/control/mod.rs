//! `upkeep mcp control`: an MCP server whose tools let an agent drive upkeep.
//!
//! `tools` turns each call into an `upkeep` `command` line, and `execute` runs that as a child
//! process. So a tool does exactly what its command does, and cancelling a call kills the process.
//! Messages pass through upkeep's MCP relay, as for any server, so the same input limits apply.

mod capture;
mod command;
mod execute;
mod tools;

use std::ffi::OsString;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock,
    Implementation, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::sync::Semaphore;
use tokio::task;
use upkeep_mcp::child::stream;
use upkeep_mcp::driver::{ChildFuture, ChildLink, ChildSource};
use upkeep_mcp::protocol::READ_SIZE;
use upkeep_mcp::stdio;

/// The most commands that run at once. Further calls wait.
const MAX_COMMANDS: usize = 32;

const INSTRUCTIONS: &str = "\
upkeep supervises services and task runs, which go on after this session ends. Use `start` for what \
stays up, such as a dev server, and `run` for what ends, such as a build. Then wait with `watch`, \
and do not poll. Pass the `cursor` of a reply to the next call of the same tool to get only what is new.";

/// Serves MCP on stdin and stdout until the client disconnects. `project` holds the flags that
/// select the project. `allow_gates` lets the agent approve steps that otherwise need a person.
pub fn control(project: Vec<OsString>, allow_gates: bool) -> io::Result<()> {
    let control =
        ControlServer { project, allow_gates, permits: Arc::new(Semaphore::new(MAX_COMMANDS)) };
    stdio::serve_stdio("upkeep".into(), Rc::new(control))
}

#[derive(Clone)]
struct ControlServer {
    project: Vec<OsString>,
    allow_gates: bool,
    permits: Arc<Semaphore>,
}

impl ChildSource for ControlServer {
    fn run_child(self: Rc<Self>, link: ChildLink) -> ChildFuture {
        Box::pin(async move {
            let (ours, theirs) = tokio::io::duplex(READ_SIZE);
            task::spawn_local(async move {
                if let Ok(service) = rmcp::serve_server(Self::clone(&self), theirs).await {
                    // The relay notices the server's exit when the stream closes.
                    let _ = service.waiting().await;
                }
            });
            let limit_values = true;
            stream::run(&link, ours, |_| (), "it needs `initialize` first", limit_values).await
        })
    }
}

impl ServerHandler for ControlServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("upkeep", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = ListToolsResult::with_all_items(tools::all());
        Ok(tools.with_ttl_ms(0).with_cache_scope(CacheScope::Private))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let unknown =
            || ErrorData::invalid_params(format!("there is no tool `{:.64}`", request.name), None);
        let command = tools::parse_call(&request.name, request.arguments.unwrap_or_default())
            .ok_or_else(unknown)?;
        let execute = async {
            let _permit = self.permits.acquire().await;
            execute::run(command?, &self.project, self.allow_gates).await
        };
        let outcome = context.ct.run_until_cancelled(execute).await;
        let result = outcome.unwrap_or_else(|| Err("the call was cancelled".into()));
        let text = |why: String| ContentBlock::text(upkeep_core::error_text::sanitize_lines(&why));
        Ok(result.unwrap_or_else(|why| CallToolResult::error(vec![text(why)])).into())
    }
}
