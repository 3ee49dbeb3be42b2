//! The message space that each grid and each set of ghosts has to itself.

use std::fmt::Display;
use std::panic::Location;

use parking_lot::Mutex;
use spmd_core::{Error, ErrorKind, Group, Result, Transport};

pub(crate) type World = spmd_core::World<Box<dyn Transport>>;

pub(crate) struct Space {
    /// A handle is not `Sync`. The lock is held only to make another, never during a call.
    world: Mutex<World>,
    group: Group,
}

impl Space {
    /// Collective.
    #[track_caller]
    pub(crate) fn new<T: Transport>(world: &spmd_core::World<T>) -> Result<Self> {
        let group = world.split(0, 0)?;
        Ok(Self { world: Mutex::new(world.subworld(&group)?.erased()), group })
    }

    pub(crate) fn world(&self) -> World {
        self.world.lock().erased()
    }

    /// For a call that only starts a request, which would not report an earlier failure.
    #[track_caller]
    pub(crate) fn sound_world(&self) -> Result<World> {
        self.world().subworld(&self.group)
    }

    pub(crate) fn group(&self) -> &Group {
        &self.group
    }

    /// Fails the world, since the other ranks would wait for this rank's part of the call.
    #[track_caller]
    pub(crate) fn fail(&self, kind: ErrorKind, call: &str, problem: impl Display) -> Error {
        let (world, at) = (self.world(), Location::caller());
        let (rank, file, line) = (world.world_rank(), at.file(), at.line());
        let message = format!("rank {rank} called {call} at {file}:{line}, but {problem}");
        world.start().fail(Error::new(kind, message))
    }

    /// As [`fail`](Self::fail), for a mistake in the call's arguments.
    #[track_caller]
    pub(crate) fn invalid(&self, call: &str, problem: impl Display) -> Error {
        self.fail(ErrorKind::InvalidArgument, call, problem)
    }
}
