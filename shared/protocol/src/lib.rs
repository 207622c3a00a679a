//! The wire contracts, and the little logic that both ends of them need.
//!
//! - [`control`], [`worker`] and [`workspace`] are generated from the protos.
//! - [`transport`] carries gRPC over any byte stream. [`delimited`] carries the messages that come
//!   before gRPC.
//! - [`admission`] is what a worker must offer, and [`schema`] checks each of its requests.
//! - [`credit`] is flow control for streams, and [`reconnect`] is the retry policy.
//! - [`egress`] says which hosts a box may reach.
//! - [`limits`] is what a sandbox's host says of its limits.
//! - [`shell`] quotes text for a shell.
//! - [`ids`] has the typed ids, and [`tool_display`] says how a tool's calls are shown.

pub mod admission;
pub mod credit;
pub mod delimited;
pub mod egress;
pub mod ids;
pub mod limits;
pub mod reconnect;
pub mod schema;
pub mod shell;
pub mod tool_display;
pub mod transport;

/// Declares the module of one generated package.
macro_rules! package {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[allow(
            missing_docs,
            clippy::allow_attributes_without_reason,
            clippy::excessive_nesting,
            clippy::too_many_lines,
            reason = "tonic generates this module"
        )]
        pub mod $name {
            include!(concat!(env!("OUT_DIR"), "/outrigger.", stringify!($name), ".v1.rs"));

            /// The package's encoded `FileDescriptorSet`, comments included.
            pub const DESCRIPTORS: &[u8] =
                include_bytes!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".bin"));
        }
    };
}

package! {
    /// The control API, through which operators manage sessions and boxes.
    control
}
package! {
    /// The calls that a worker makes to the Gateway.
    worker
}
package! {
    /// The calls with which the Gateway moves a workspace to and from a box.
    workspace
}

impl worker::Scope {
    /// Whether both scopes name the same run of the same session, in the same epoch.
    pub fn same_run(&self, other: &Self) -> bool {
        self.session_id == other.session_id
            && self.run_id == other.run_id
            && self.owner_epoch == other.owner_epoch
    }
}
