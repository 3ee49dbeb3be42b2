//! The one list of cases, from which both the tests and the table are made.

use super::{Outcome, Rig};

pub(super) struct Case {
    module: &'static str,
    pub(super) name: &'static str,
    pub(super) clause: &'static str,
    pub(super) run: fn(&Rig<'_>) -> Outcome,
}

impl Case {
    pub(super) fn is_bare(&self) -> bool {
        matches!(self.module, "bare" | "queues")
    }
}

/// Hands the list to another macro, after the arguments.
#[doc(hidden)]
#[macro_export]
macro_rules! __cases {
    ([$($then:tt)*] $($arguments:tt)*) => { $crate::__with_values! { [$($then)*] ($($arguments)*)
        bare::frames_arrive_as_sent:
            "Frames of any length arrive once, whole, in order and under their sender's rank."
        bare::a_lone_frame_arrives:
            "A frame arrives without another being sent behind it."
        bare::poll_returns_with_nothing:
            "With nothing to deliver, poll returns after its wait, and the clock advances."
        bare::send_does_not_wait:
            "Send queues what cannot go now, so two ranks may both send megabytes before they poll."
        bare::flushed_frames_need_no_more_calls:
            "Once a destination is flushed, its frames arrive while the sender does nothing."
        bare::an_arrival_ends_the_sleep:
            "Poll returns as soon as a frame arrives."
        bare::a_flush_ends_the_sleep:
            "Poll returns as soon as a destination becomes flushed."
        bare::close_loses_nothing:
            "What was sent before close arrives, to the last frame."
        bare::a_dropped_transport_ends_its_links:
            "When a transport is dropped, its peers wake and hear so after its last frame, and \
             what they still send to it is discarded."
        bare::the_host_never_changes:
            "Host gives the same answer before and after frames have moved."
        bare::a_window_is_shared_and_outlasts_its_link:
            "A shared window starts as zeros, shows what its owner writes, and stays when that is gone."

        queues::long_runs_keep_their_order:
            "Tens of thousands of frames on one link, short and long, arrive once and in order."
        queues::crossing_runs_keep_their_order:
            "Runs of frames stay in order while every rank sends to every other."
        queues::a_full_queue_loses_nothing:
            "Frames that fill a link exactly, while the receiver is away, all arrive."
        queues::flushed_is_never_early:
            "A destination is not flushed while a single byte for it needs another call."
        queues::room_comes_back:
            "A link has room again once the receiver polls, and poll returns when it does."
        queues::an_ended_link_holds_nothing_back:
            "A link that ends with frames queued is flushed and has room from then on."

        messages::messages_of_every_length:
            "A message of any length, empty or not, reaches any rank unchanged, its sender included."
        messages::oldest_message_with_the_tag:
            "A receive gets the oldest message from its source with its tag, and others are held."
        messages::buffers_are_free_after_send:
            "Send does not wait for the receive, and its buffer may be overwritten on return."
        messages::elements_straddle_frames:
            "Elements whose size divides no frame arrive whole."
        messages::send_recv_shifts_a_ring:
            "Send_recv sends and receives at once, at any length, and None skips a half."
        messages::any_source_and_probes:
            "Probes describe a message and leave it, and recv_any serves the ranks in turn."
        messages::refusals_leave_the_message:
            "A call refused for its own arguments leaves the world sound and the message receivable."

        limits::a_fast_producer_is_slowed:
            "Past the receiver's limits a sender waits, and nothing is lost or reordered."
        limits::a_long_message_streams:
            "A message over the byte limit streams into the receive that asks for it."
        limits::full_limits_stop_no_collective:
            "Collectives and send_recv work however full the limits are."

        movement::barrier_waits_for_all:
            "No rank leaves a barrier before every rank has entered it."
        movement::broadcast_copies_the_root:
            "Broadcast gives every rank the root's buffer."
        movement::ragged_parts_move:
            "Gather, scatter, all_gather and all_to_all move parts of unequal length."
        movement::pieces_are_joined:
            "A message that lies in pieces arrives whole, as `send_pieces` must deliver it."
        movement::equal_blocks_move:
            "All_gather_into and all_to_all_into put each block in its place."

        reductions::all_reduce_follows_the_tree:
            "All_reduce combines the ranks in the fixed tree, at any length."
        reductions::reduce_follows_the_tree:
            "Reduce gives the root the tree's result, and changes no other rank's buffer."
        reductions::reduce_scatter_follows_the_tree:
            "Reduce_scatter gives each rank its block of the tree's result."
        reductions::scans_follow_the_tree:
            "A scan gives each rank the tree over its prefix."
        reductions::exact_sum_is_exact:
            "Exact_sum rounds once, however the values are divided."

        groups::split_orders_by_key:
            "Ranks of one colour form a group, ordered by key, in which calls work as in a world."
        groups::message_spaces_are_separate:
            "Tags, collectives and groups never see each other's messages."

        requests::requests_match_in_any_order:
            "Sends and receives that match complete past the limits, in any order."
        requests::requests_move_while_the_body_computes:
            "Another thread can use the transport, so requests move with no call from the program."
        requests::requests_match_blocking_collectives:
            "Collectives that run as requests match blocking ones, and give the same bits."
        requests::requests_are_polled_chosen_and_cancelled:
            "Wait_any gives a finished request, a loop on is_done ends, and a receive can be withdrawn."
        requests::failures_reach_requests:
            "A lost rank and a deadlock end the wait for a request."

        failures::leaving_is_not_failing:
            "What a rank sent before it left counts, and the rest carry on among themselves."
        failures::a_missing_rank_is_left:
            "A call that needs a rank which has closed is Left, naming it."
        failures::an_abort_is_failed:
            "An abort reaches every rank as Failed, with its reason."
        failures::a_panic_is_failed:
            "A world that is dropped in a panic is Failed on every other rank."
        failures::a_dead_rank_is_lost:
            "A rank whose transport ends without a goodbye is Lost on every other rank."
        failures::unlike_collectives_are_a_mismatch:
            "Ranks that disagree on a collective get Mismatch, also when they all only wait."
        failures::a_cycle_is_a_deadlock:
            "Ranks that wait only for each other get Deadlock, with no timeout set."
        failures::a_slow_rank_is_no_deadlock:
            "Ranks that wait for one that computes are not accused."
        failures::a_held_ring_is_a_pending_cap:
            "Senders that the limits hold for ever get PendingCap, naming the limit."
        failures::an_absent_rank_is_a_timeout:
            "A Timeout names the rank that has not arrived, not one that waits for it."
    } };
}

/// Adds the case about values to the list. A `cfg` inside a macro would test the features of the
/// user's crate, so the macro itself has two versions.
#[cfg(feature = "serde")]
#[doc(hidden)]
#[macro_export]
macro_rules! __with_values {
    ([$($then:tt)*] $($list:tt)*) => { $($then)*! { $($list)*
        values::values_travel:
            "Values that serde describes are sent, broadcast and gathered."
    } };
}

#[cfg(not(feature = "serde"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __with_values {
    ([$($then:tt)*] $($list:tt)*) => { $($then)*! { $($list)* } };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __tests {
    (($make:expr) $($module:ident::$name:ident: $clause:literal)*) => {
        $(
            #[test]
            fn $name() {
                $crate::__test(::core::stringify!($name), $make);
            }
        )*
    };
}

macro_rules! table {
    (() $($module:ident::$name:ident: $clause:literal)*) => {
        pub(super) const CASES: &[Case] = &[$(Case {
            module: stringify!($module),
            name: stringify!($name),
            clause: $clause,
            run: super::$module::$name,
        }),*];
    };
}

__cases! { [table] }
