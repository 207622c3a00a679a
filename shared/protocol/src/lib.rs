//! The wire contracts, and the little logic that both ends of them need.

pub mod credit;
pub mod ids;
pub mod reconnect;

macro_rules! package {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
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
