//! Finds out who has made a request, over gRPC or on the web page, and logs those that are refused.

use shardmill_common::Failure;
use tonic::{Request, Status, service::Interceptor};
use tracing::warn;

use crate::teams::{Caller, Teams};

/// Refuses a call that has nobody's token, and gives each other its [`Caller`].
#[derive(Clone)]
pub struct CallerCheck {
    pub teams: Teams,
    pub admits_clients: bool,
}

impl Interceptor for CallerCheck {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let Some(caller) = self.teams.identify(shardmill_rpc::authorization(&request)) else {
            let from = request.remote_addr().map(|address| address.to_string());
            warn!(from, "audit: a call was refused for its token");
            return Err(shardmill_rpc::wrong_token());
        };
        if caller.owner().is_some() && !self.admits_clients {
            let failure = Failure::refused(
                "a client cannot act as a worker; give the worker the administrator's token",
            );
            return Err(refusal(&caller, "join", &failure));
        }
        request.extensions_mut().insert(caller);
        Ok(request)
    }
}

pub fn caller_of<T>(request: &Request<T>) -> Result<Caller, Status> {
    request.extensions().get().cloned().ok_or_else(shardmill_rpc::wrong_token)
}

/// Logs it too.
pub fn refusal(caller: &Caller, action: &str, failure: &Failure) -> Status {
    warn!(client = caller.name(), action, reason = failure.message, "audit: refused");
    Status::permission_denied(&failure.message)
}
