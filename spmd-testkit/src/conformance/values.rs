//! Values that serde describes.

use std::collections::BTreeMap;

use super::data::{SIZES, same};
use super::{Outcome, Rig};

pub(super) fn values_travel(rig: &Rig<'_>) -> Outcome {
    type Value = BTreeMap<String, Option<i64>>;
    let of = |rank: usize| Value::from([("é".repeat(rank * 1500), Some(-(rank as i64)))]);
    SIZES.into_iter().try_for_each(|size| {
        rig.world(size, rig.options(), move |world| {
            let (rank, next, previous) = (world.rank(), world.next(), world.previous());
            let (root, all) = (size - 1, (0..size).map(of).collect::<Vec<_>>());
            world.send_value(next, 0, &all[rank])?;
            ensure!(world.recv_value::<Value>(previous, 0)? == all[previous], "a value changed");
            let got = world.broadcast_value(root, (rank == root).then(|| of(root)))?;
            ensure!(got == all[root], "a broadcast value changed");
            let got = world.gather_value(root, &all[rank])?;
            same("gather_value", &got.unwrap_or_default(), if rank == root { &all } else { &[] })?;
            same("all_gather_value", &world.all_gather_value(&all[rank])?, &all)
        })
    })
}
