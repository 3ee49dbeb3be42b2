//! The engine on threads, as a program sees it.

#![forbid(unsafe_code)]

mod bad_input;
mod clock;
mod diagnosis;
mod elements;
mod exact_sum;
mod failure;
mod groups;
mod hosts;
mod launch;
mod limits;
mod messages;
mod mismatch;
mod recovery;
mod reference;
mod requests;
mod strict;
mod support;
mod traffic;
mod values;
mod watchdog;
mod whole;
