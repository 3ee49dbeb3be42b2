//! The engine on threads, as a program sees it.

#![forbid(unsafe_code)]

mod bad_input;
mod clock;
mod diagnosis;
mod elements;
mod exact_sum;
mod exchange;
mod failure;
mod groups;
mod handles;
mod hosts;
mod lasting;
mod launch;
mod likeness;
mod limits;
mod mean;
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
mod windows;
