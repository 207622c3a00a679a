//! The closed list of what a box may call, with every decision about each RPC in one row.

/// Which credentials open an RPC.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RpcAccess {
    /// A worker's, even before the worker is admitted.
    Applicant,
    /// An admitted worker's.
    Worker,
    /// An admitted worker's, if its profile lists egress hosts.
    Egress,
    /// An admitted worker's, or an operator's read-only one.
    Reader,
    /// Only an operator's read-only one.
    Operator,
}

/// What a call takes from the Gateway as a whole, and so when it is shed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WorkKind {
    /// The call keeps a worker alive, or ends or records work that has begun. It is never shed.
    Upkeep,
    /// A model call. It is shed while the Gateway is at `limits.max_model_calls`.
    Model,
    /// A Gateway tool. It is never shed, since each box may have only a few open.
    Tool,
    /// An egress connection. Its service sheds it if the egress pool has no room for the box.
    Network,
}

/// Which of a call's directions are under credit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CreditUse {
    /// Neither direction.
    Free,
    /// Only what the Gateway sends.
    Responses,
    Both,
}

/// How many request messages a call has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequestCount {
    One,
    Many,
}

/// Every decision about one RPC.
#[derive(Debug)]
pub struct RpcPolicy {
    /// The HTTP path, `/PACKAGE.SERVICE/METHOD`.
    pub path: &'static str,
    pub access: RpcAccess,
    pub work: WorkKind,
    pub credit: CreditUse,
    pub requests: RequestCount,
    /// The calls that one box may have open. A worker needs one, and another while a broken one is
    /// being cleared away.
    pub max_open: usize,
    /// The largest request message, in bytes. `limits.max_message_bytes` applies too.
    pub max_bytes: usize,
}

/// The size limit for requests that hold only names and numbers.
const SMALL: usize = 64 << 10;
/// The size limit for one message of a stream. An honest worker stays far below it.
const CHUNK: usize = 1 << 20;
/// No limit but the configured one, for requests that hold tool results and their images.
const ANY: usize = usize::MAX;

pub const ATTACH: &str = "/outrigger.worker.v1.WorkerService/Attach";
pub const PUBLISH_EVENTS: &str = "/outrigger.worker.v1.SessionService/PublishEvents";

/// Version 1 of the protocol. The columns are the fields of [`RpcPolicy`].
#[rustfmt::skip]
pub static V1: [RpcPolicy; 12] = {
    use {RpcAccess::*, CreditUse::*, RequestCount::*, WorkKind::*};
    [
        row("/outrigger.worker.v1.WorkerService/Admit",                  Applicant, Upkeep,  Free,      One,  4,   SMALL),
        row("/outrigger.worker.v1.WorkerService/RenewCredential",        Worker,    Upkeep,  Free,      One,  4,   SMALL),
        row("/outrigger.worker.v1.WorkerService/Status",                 Reader,    Upkeep,  Free,      One,  4,   SMALL),
        row(ATTACH,                                                      Worker,    Upkeep,  Free,      Many, 2,   CHUNK),
        row("/outrigger.worker.v1.SessionService/CommitTranscript",      Worker,    Upkeep,  Free,      One,  2,   ANY),
        row(PUBLISH_EVENTS,                                              Worker,    Upkeep,  Both,      Many, 2,   CHUNK),
        row("/outrigger.worker.v1.InferenceService/Infer",               Worker,    Model,   Responses, One,  3,   ANY),
        row("/outrigger.worker.v1.InferenceService/Cancel",              Worker,    Upkeep,  Free,      One,  4,   SMALL),
        row("/outrigger.worker.v1.GatewayToolService/Call",              Worker,    Tool,    Free,      One,  3,   SMALL),
        row("/outrigger.worker.v1.EgressService/Connect",                Egress,    Network, Both,      Many, 128, CHUNK),
        row("/outrigger.worker.v1.EgressService/LookUp",                 Worker,    Upkeep,  Free,      One,  32,  SMALL),
        row("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Operator,  Upkeep,  Free,      Many, 4,   SMALL),
    ]
};

const fn row(
    path: &'static str,
    access: RpcAccess,
    work: WorkKind,
    credit: CreditUse,
    requests: RequestCount,
    max_open: usize,
    max_bytes: usize,
) -> RpcPolicy {
    RpcPolicy {
        path,
        access,
        work,
        credit,
        requests,
        max_open,
        max_bytes,
    }
}

/// The policy for a path, or `None` if a box may not call it.
pub fn find(path: &str) -> Option<&'static RpcPolicy> {
    V1.iter().find(|rpc| rpc.path == path)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use outrigger_protocol::schema::WORKER;

    use super::*;

    #[test]
    fn every_rpc_of_the_proto_has_a_decision() {
        let decided = V1
            .iter()
            .filter(|rpc| rpc.access != RpcAccess::Operator)
            .map(|rpc| rpc.path);
        assert_eq!(decided.collect::<BTreeSet<_>>(), WORKER.paths().collect());
    }
}
