use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::fmt::Debug;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::format::{BYTES, END, MAP, NEWTYPE, SEQ, SOME, STR};
use super::*;

trait Value: Serialize + DeserializeOwned + Debug + PartialEq + Clone {}
impl<V: Serialize + DeserializeOwned + Debug + PartialEq + Clone> Value for V {}

macro_rules! values {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        $item
    )*};
}

values! {
    struct Nothing;
    struct New<V>(V);
    struct Field<V> { field: V }
    struct Flat<V> { id: u8, #[serde(flatten)] rest: Field<V> }
    struct Open<M> { id: u8, #[serde(flatten)] rest: M }
    struct Bare<M> { #[serde(flatten)] rest: M }
    struct Tree { children: Vec<Tree> }
    struct Chain(Option<Box<Chain>>);
    enum Plain<V> { Unit, Newtype(V), Tuple(V, u8), Struct { field: V } }
    #[serde(tag = "kind")]
    enum Internal<V> { Struct { field: V } }
    #[serde(tag = "kind", content = "body")]
    enum Adjacent<V> { Unit, Newtype(V) }
    #[serde(untagged)]
    enum Either<A, B> { First(A), Second(B) }
}

#[test]
fn a_value_comes_back_the_same_wherever_it_stands() {
    everywhere((true, false, (), Nothing, 'é', String::new(), "two".to_owned()));
    everywhere((0u8, 127u8, 128u8, u16::MAX, u64::MAX, -1i8, -256i16, -257i32, i64::MIN));
    everywhere((0.1f32, f32::MAX, 0.1f64, 5e-324, f64::NEG_INFINITY));
    everywhere(vec![None, Some(None), Some(Some(None)), Some(Some(Some(1)))]);
    everywhere((Some(()), None::<()>, Some(Nothing), Some(New(None::<u8>)), New(Some(()))));
    everywhere((Ok::<(), ()>(()), Plain::<()>::Unit, Adjacent::<()>::Unit));
    everywhere(BTreeMap::from([((1, 2), vec![3u8]), ((4, 5), vec![])]));
    everywhere(CString::new("bytes").unwrap());
    everywhere(IpAddr::from([10, 0, 0, 1]));
    everywhere("[fe80::1%3]:80".parse::<SocketAddr>().unwrap());
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Key {
    Unit,
    Newtype(u8),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Id(u32);

fn map_of<K: Ord>(keys: impl IntoIterator<Item = K>) -> BTreeMap<K, u8> {
    keys.into_iter().zip(0..).collect()
}

#[test]
fn a_flattened_map_with_texts_or_integers_as_keys_comes_back_the_same() {
    fn flattened<K: Value + Ord>(keys: &[K]) {
        everywhere(Open { id: 1, rest: map_of(keys.to_vec()) });
        everywhere(Bare { rest: map_of(keys.to_vec()) });
    }
    flattened(&[0, 1, u64::MAX]);
    flattened(&[0, i64::MAX]);
    flattened(&['a', 'é']);
    flattened(&[Some(0u8)]);
    flattened(&[Id(0), Id(7)]);
    flattened(&[Key::Unit]);
    flattened(&[IpAddr::from([10, 0, 0, 1])]);
    flattened(&[CString::from(c"bytes")]);
}

#[test]
fn a_flattened_map_that_could_not_come_back_is_not_sent() {
    #[track_caller]
    fn refused<K: Value + Ord>(key: K, says: &str) {
        let rest = map_of([key]);
        same(rest.clone());
        let error = encode(&Open { id: 1, rest }).unwrap_err().to_string();
        assert!(error.contains(says) && error.contains("flatten"), "{error}");
    }
    refused((1, 2), "neither");
    refused(Some(vec![1]), "neither");
    refused(Key::Newtype(1), "neither");
    refused(None::<u8>, "neither");
    refused(true, "neither");
    refused(-1, "negative key -1");
    refused(1u128, "128-bit");
    refused("id".to_owned(), r#""id" twice"#);
    assert!(encode(&Bare { rest: map_of([(1, 2)]) }).is_err());
}

#[test]
fn a_map_from_an_iterator_of_unknown_length_takes_any_key() {
    struct Filtered;
    impl Serialize for Filtered {
        fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
            out.collect_map([((1, 2), 0)].into_iter().filter(|_| true))
        }
    }
    converts(Filtered, map_of([(1, 2)]));
}

#[test]
fn numbers_keep_every_bit() {
    for shift in 0..128 {
        same((u128::MAX >> shift, 1u128 << shift, i128::MIN >> shift, i128::MAX >> shift));
    }
    for bits in [0x8000_0000, 0x7fa0_0001, 0xffc1_2345] {
        assert_eq!(convert::<f32>(&f32::from_bits(bits)).unwrap().to_bits(), bits);
        let wide = u64::from(bits) << 32 | 0x0070_0000_0000_0001;
        assert_eq!(convert::<f64>(&f64::from_bits(wide)).unwrap().to_bits(), wide);
    }
}

#[test]
fn an_untagged_enum_tells_wrapped_from_bare() {
    same(Either::<u8, Option<u8>>::Second(Some(1)));
    same(Either::<u8, New<u8>>::Second(New(1)));
    same(Either::<String, char>::Second('x'));
    same(Either::<(), Option<u8>>::Second(None));
}

#[test]
fn another_type_that_holds_the_value_receives_it() {
    converts_everywhere((200u64, 5i8, -5i64, 7u128), (200u8, 5u64, -5i8, 7i16));
    converts_everywhere((0.5f32, 0.5f64, f64::INFINITY), (0.5f64, 0.5f32, f32::INFINITY));
    converts_everywhere((1 << 24, -3, 0), (16_777_216f32, -3.0, 0.0));
    converts_everywhere((Some(1), 2, Some(Some(3)), Some(4)), (1, Some(2), Some(3), Some(Some(4))));
    converts_everywhere((New(1), 2, New(None::<u8>), ()), (1, New(2), None::<u8>, None::<u8>));
    converts_everywhere(('x', "y"), ("x".to_owned(), 'y'));
    converts_everywhere(((1, 2), vec![3, 4]), (BTreeSet::from([1, 2]), [3, 4]));
    converts_everywhere(Field { field: 1 }, BTreeMap::from([("field".to_owned(), 1)]));
    converts_everywhere(BTreeMap::from([("field", 1), ("more", 2)]), Field { field: 1 });
    converts_everywhere(("Unit", Plain::<u8>::Unit), (Plain::<u8>::Unit, "Unit".to_owned()));
    converts_everywhere(BTreeMap::from([("Newtype", 1)]), Plain::Newtype(1));
    converts_everywhere(Ipv4Addr::LOCALHOST, "127.0.0.1".to_owned());
    converts_everywhere("127.0.0.1", Ipv4Addr::LOCALHOST);
    converts((None::<u8>, Some(()), Nothing), ((), (), ()));
    converts((c"ab", b"cd"), (b"ab".to_vec(), CString::new("cd").unwrap()));
    converts((u64::MAX, 0.1f64), (i128::from(u64::MAX), 0.1f32));
}

#[test]
fn a_type_that_cannot_hold_the_value_refuses_it() {
    refuses::<u8>(256, "256 does not fit u8");
    refuses::<u128>(-1, "-1 does not fit u128");
    refuses::<i128>(u128::MAX, "does not fit i128");
    refuses::<f32>(1e300, "1e300 does not fit f32");
    refuses::<f32>(-1e-300, "-1e-300 does not fit f32");
    refuses::<f32>((1 << 24) + 1, "16777217 does not fit f32");
    refuses::<f64>(u64::MAX, "does not fit f64");
    refuses::<u8>(1.0, "a float");
    refuses::<Option<u8>>(Some(None::<u8>), "None");
    refuses::<Option<()>>(Some(Some(None::<u8>)), "None");
    refuses::<char>("xy", "one character");
    refuses::<(u8, u8)>((1, 2, 3), "more parts");
    refuses::<(u8, u8)>(c"abc", "invalid length");
    refuses::<Field<u8>>((1,), "a sequence");
    refuses::<Plain<u8>>(BTreeMap::from([("Unit", 1)]), "an integer");
    refuses::<Field<u8>>(BTreeMap::from([(0, 1)]), "an integer");
    refuses::<Plain<u8>>(BTreeMap::from([(1, 1)]), "an integer");
    refuses::<Plain<u8>>(BTreeMap::from([("Struct", BTreeMap::from([(0, 1)]))]), "an integer");
    refuses::<Plain<u8>>("Newtype", "unit variant");
}

#[test]
fn what_is_too_deep_to_receive_cannot_be_sent() {
    let tree =
        |depth| (1..depth).fold(Tree { children: vec![] }, |t, _| Tree { children: vec![t] });
    same(tree(128));
    assert!(encode(&tree(129)).unwrap_err().to_string().contains("more than 256 deep"));
    let chain = |depth| (1..depth).fold(Chain(None), |inner, _| Chain(Some(Box::new(inner))));
    same(chain(384));
    assert!(encode(&chain(385)).unwrap_err().to_string().contains("more than 768 deep"));
}

#[test]
fn endless_nesting_overflows_no_stack() {
    let level = [&[MAP, STR, 8][..], b"children", &[SEQ]].concat();
    for unit in [&[SEQ][..], &[MAP], &[SOME], &[NEWTYPE], &[SOME, NEWTYPE, SEQ], &level, &[5]] {
        let bytes = unit.repeat(20_000);
        assert!(decode::<IgnoredAny>(&bytes).is_err());
        assert!(decode::<Either<u8, Tree>>(&bytes).is_err());
        assert!(decode::<Tree>(&bytes).is_err());
        assert!(decode::<Chain>(&bytes).is_err());
    }
}

#[test]
fn a_claimed_length_reserves_nothing() {
    for tag in [STR, BYTES, SEQ] {
        let bytes = [tag, 0x83, 0xff, 0xff, 0xff, 0x7f, 0, 0];
        let used = allocation_counter::measure(|| {
            assert!(decode::<String>(&bytes).is_err());
            assert!(decode::<CString>(&bytes).is_err());
            assert!(decode::<Vec<u64>>(&bytes).is_err());
        });
        assert!(used.bytes_max < 1000, "{used:?}");
    }
}

#[test]
fn damaged_bytes_never_panic() {
    type Rich = (Flat<Option<i64>>, Plain<char>, Internal<f32>, Vec<New<u128>>, CString, f64);
    let rich: Rich = (
        Flat { id: 200, rest: Field { field: Some(i64::MIN) } },
        Plain::Tuple('é', 1),
        Internal::Struct { field: 0.5 },
        vec![New(u128::MAX)],
        c"ab".into(),
        1e300,
    );
    let bytes = encode(&rich).unwrap();
    for place in 0..bytes.len() {
        assert!(decode::<Rich>(&bytes[..place]).is_err());
        for byte in 0..=u8::MAX {
            let mut damaged = bytes.clone();
            damaged[place] = byte;
            // What is accepted is at least one whole value.
            assert!(decode::<Rich>(&damaged).is_err() || decode::<IgnoredAny>(&damaged).is_ok());
        }
    }
    assert!(decode::<Rich>(&[&bytes[..], &[END]].concat()).is_err());
}

fn convert<W: DeserializeOwned>(value: &impl Serialize) -> Result<W, Error> {
    decode(&encode(value).unwrap())
}

#[track_caller]
fn converts(from: impl Serialize, to: impl Value) {
    assert_eq!(convert(&from).map_err(|error| error.to_string()), Ok(to));
}

/// Serde reads what is in a tagged enum or `flatten` from a copy of its own, by other rules.
#[track_caller]
fn converts_everywhere(from: impl Serialize, to: impl Value) {
    converts(&from, to.clone());
    converts(Internal::Struct { field: &from }, Internal::Struct { field: to.clone() });
    converts(
        Flat { id: 1, rest: Field { field: &from } },
        Flat { id: 1, rest: Field { field: to } },
    );
}

#[track_caller]
fn same(value: impl Value) {
    converts(value.clone(), value);
}

#[track_caller]
fn everywhere<V: Value>(value: V) {
    let field = || value.clone();
    converts_everywhere(field(), field());
    same([Plain::Newtype(field()), Plain::Tuple(field(), 1), Plain::Struct { field: field() }]);
    same((Adjacent::Newtype(field()), Either::<Tree, V>::Second(field())));
}

#[track_caller]
fn refuses<W: Value>(value: impl Serialize, says: &str) {
    let error = convert::<W>(&value).unwrap_err().to_string();
    assert!(error.contains(says), "{error}");
}
