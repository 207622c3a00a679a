//! The wire contracts, and the little logic that both ends of them need.

pub mod admission;
pub mod credit;
pub mod delimited;
pub mod egress;
pub mod ids;
pub mod reconnect;
pub mod schema;
pub mod tool_display;
pub mod transport;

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
            pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".bin"));
        }
    };
}

package! {
    /// What an operator may say.
    control
}
package! {
    /// What a worker may say.
    worker
}
package! {
    /// Workspace transfer.
    workspace
}

impl worker::Scope {
    /// Whether both belong to one run under one owner.
    pub fn same_run(&self, other: &Self) -> bool {
        (&self.session_id, &self.run_id, self.owner_epoch)
            == (&other.session_id, &other.run_id, other.owner_epoch)
    }
}
