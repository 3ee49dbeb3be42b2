//! The TCP backend as its users meet it: on threads over loopback, as processes, and on several
//! hosts. One binary, because linking takes longer than most of the tests.

mod admission;
mod calls;
mod failures;
#[cfg(target_os = "linux")]
mod hosts;
mod joining;
mod leaving;
mod malformed;
#[cfg(target_os = "linux")]
mod privacy;
#[cfg(target_os = "linux")]
mod recovery;
#[cfg(target_os = "linux")]
mod resources;
mod settings;
#[cfg(target_os = "linux")]
mod shared_memory;
#[cfg(target_os = "linux")]
mod signals;
mod strangers;
mod support;
mod tls;
mod unattended;

/// The harness runs one test per core, so these would spend half a minute asleep in turn. A panic
/// gives the line of the one that failed.
#[test]
fn the_cases_that_mostly_sleep_pass_side_by_side() {
    let cases = [
        calls::a_probe_outlasts_its_timeout_while_a_message_trickles_in,
        calls::a_rank_that_computes_for_ten_times_the_liveness_is_alive,
        calls::a_rank_whose_calls_never_poll_is_alive,
        calls::a_slow_message_outlasts_the_timeout_and_the_liveness,
        calls::a_timeout_names_the_rank_that_has_not_arrived,
        joining::everyone_learns_who_never_came_whoever_gives_up_first,
        joining::many_joiners_can_start_before_rank_0,
        leaving::close_gives_up_on_a_link_that_does_not_move,
        leaving::close_outlasts_its_timeout_while_a_slow_link_moves,
        leaving::close_with_a_very_short_timeout_loses_nothing_while_bytes_move,
        leaving::rank_0_says_goodbye_and_stays_only_while_it_routes,
        strangers::strangers_are_bounded_in_number_memory_and_time,
        unattended::a_transport_that_is_kept_for_long_before_its_world_is_alive,
        unattended::a_wrapped_rank_that_computes_is_alive_reads_and_routes,
    ];
    support::side_by_side(0..cases.len(), |case| cases[case]());
}
