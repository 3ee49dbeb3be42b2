//! Values that serde describes.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use spmd_core::ErrorKind::{InvalidArgument, Mismatch};

use crate::support::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Task {
    Stop,
    Call { host: std::net::IpAddr },
    Render { tile: (u32, u32), quality: Option<f32> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Setting {
    Number(i64),
    Text(String),
    List(Vec<Setting>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Job {
    #[serde(flatten)]
    task: Task,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    after: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Config {
    name: String,
    #[serde(flatten)]
    rest: BTreeMap<String, Setting>,
}

#[test]
fn tagged_enums_and_flatten() {
    travels(Task::Stop);
    travels(Task::Call { host: [10, 0, 0, 1].into() });
    travels(Job { task: Task::Render { tile: (3, 4), quality: Some(0.1) }, after: vec![] });
    travels(Job { task: Task::Stop, after: vec![u64::MAX] });
    let list = Setting::List(vec![Setting::Number(-1), Setting::Text("two".into())]);
    travels(Config { name: "run".into(), rest: [("steps".into(), list)].into() });
}

#[test]
fn the_corners_of_the_data_model() {
    travels(());
    travels((Some(None::<u8>), Some(())));
    travels((u128::MAX, i128::MIN, 'é', f64::INFINITY, 5e-324, f32::MAX));
    travels(BTreeMap::from([((1, 2), Ok::<u8, String>(3)), ((4, 5), Err("no".into()))]));
    travels("127.0.0.1:80".parse::<std::net::SocketAddr>().unwrap());
}

#[test]
fn long_values_and_long_names() {
    travels("x".repeat(4 * MIB + 1));
    // A name is one of the things that a deserialiser looks at in place.
    travels(Config { name: "run".into(), rest: [("k".repeat(5000), Setting::Number(1))].into() });
}

#[test]
fn a_value_of_another_type_stays_receivable_and_in_order() {
    // The second is longer than a frame, and the third is past the byte limit.
    let texts = [10, 300 * KIB, 2 * MIB].map(|len| "x".repeat(len));
    let outcome = try_run(2, defaults().max_pending_bytes(MIB as u64), |world| {
        for text in &texts {
            if world.rank() == 0 {
                world.send_value(1, 0, text.as_str())?;
                continue;
            }
            for _ in 0..2 {
                let refused = world.recv_value::<Task>(0, 0);
                assert!(refused.as_ref().is_err_and(|error| error.to_string().len() < 2 * KIB));
                assert_error(refused, Mismatch, None, &["from rank 0", "Task", file!()]);
            }
            assert!(world.probe(Some(0), Some(0))?.bytes() > text.len());
            assert!(world.recv_value::<String>(0, 0)? == *text);
        }
        Ok(world.barrier()?)
    });
    outcome.unwrap();
}

#[test]
fn a_number_out_of_range_is_refused() {
    run(1, |world| {
        world.send_value(0, 0, &1e300)?;
        assert_error(world.recv_value::<f32>(0, 0), Mismatch, None, &["1e300 does not fit f32"]);
        assert_eq!(world.recv_value::<f64>(0, 0)?, 1e300);
        Ok(())
    });
}

#[test]
fn a_value_with_more_parts_than_its_type_is_refused() {
    run(1, |world| {
        world.send_value(0, 0, &(1, 2, 3))?;
        assert_error(world.recv_value::<(u8, u8)>(0, 0), Mismatch, None, &[]);
        assert_eq!(world.recv_value::<Vec<u8>>(0, 0)?, [1, 2, 3]);
        Ok(())
    });
}

#[test]
fn a_value_that_is_too_deep_to_receive_is_not_sent() {
    run(2, |world| {
        let nested = |depth| (0..depth).fold(Setting::Number(0), |v, _| Setting::List(vec![v]));
        let peer = 1 - world.rank();
        assert_error(world.send_value(peer, 0, &nested(257)), InvalidArgument, None, &["nested"]);
        world.send_value(peer, 0, &nested(256))?;
        assert!(world.recv_value::<Setting>(peer, 0)? == nested(256));
        Ok(())
    });
}

#[test]
fn a_value_that_does_not_serialise() {
    #[derive(Debug, Deserialize)]
    struct Unwilling;
    impl Serialize for Unwilling {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(serde::ser::Error::custom("not today"))
        }
    }
    let errors = failures(2, defaults(), |world| {
        assert_error(world.send_value(0, 0, &Unwilling), InvalidArgument, None, &["not today"]);
        world.barrier()?;
        world.all_gather_value(&Unwilling).map(drop)
    });
    assert_all(&errors, InvalidArgument, None, &["all_gather_value", "not today"]);
}

/// Takes the value through every call.
#[track_caller]
fn travels<V: Clone + Debug + PartialEq + Serialize + DeserializeOwned + Sync>(value: V) {
    run(3, |world| {
        let (rank, all) = (world.rank(), [0, 1, 2].map(|rank| (rank, value.clone())).to_vec());
        world.send_value((rank + 1) % 3, 0, &value)?;
        assert!(world.recv_value::<V>((rank + 2) % 3, 0)? == value);
        assert!(world.broadcast_value(1, (rank == 1).then(|| value.clone()))? == value);
        assert!(world.gather_value(2, &all[rank])?.as_ref() == (rank == 2).then_some(&all));
        assert!(world.all_gather_value(&all[rank])? == all);
        Ok(())
    });
}
