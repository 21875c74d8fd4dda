//! What the audit trail tells its reader, and how it shows tampering.

mod chain;
mod members;
