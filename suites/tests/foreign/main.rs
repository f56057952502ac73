//! Bundles made elsewhere: small ones in each shape that a generator or a team would write.

mod lint;
mod runs;
mod shapes;
