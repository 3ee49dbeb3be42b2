//! A client of PMI-1, through which MPICH's launcher and Slurm let ranks share a few words.
//!
//! Each request and each reply is one line of `key=value` words.

use std::io::{self, BufRead, BufReader, Read, Write};

/// The longest reply that is read. PMI limits a value to 1024 bytes.
const MAX_REPLY_BYTES: u64 = 4096;

const KEY: &str = "spmd-rank-0";

pub(super) struct Pmi<S> {
    stream: BufReader<S>,
    /// The name of the job's store of keys and values.
    store: String,
}

impl<S: Read + Write> Pmi<S> {
    /// Opens the session. Until [`Self::finish`] has closed it, the launcher takes an exit of this
    /// process for a crash, and ends the job.
    pub(super) fn start(stream: S) -> io::Result<Self> {
        let mut pmi = Self { stream: BufReader::new(stream), store: String::new() };
        pmi.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        pmi.store = field(&pmi.ask("get_my_kvsname", "my_kvsname")?, "kvsname")?.to_owned();
        Ok(pmi)
    }

    pub(super) fn job(&self) -> &str {
        &self.store
    }

    /// Gives every rank the word that one of them offers.
    pub(super) fn share(&mut self, offer: Option<&str>) -> io::Result<String> {
        let entry = format!("kvsname={} key={KEY}", self.store);
        if let Some(word) = offer {
            self.ask(&format!("put {entry} value={word}"), "put_result")?;
        }
        self.ask("barrier_in", "barrier_out")?;
        Ok(field(&self.ask(&format!("get {entry}"), "get_result")?, "value")?.to_owned())
    }

    /// Ends the session, after which the launcher closes the socket.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        self.ask("finalize", "finalize_ack").map(drop)
    }

    pub(super) fn stream(&self) -> &S {
        self.stream.get_ref()
    }

    fn ask(&mut self, request: &str, answer: &str) -> io::Result<String> {
        self.stream.get_mut().write_all(format!("cmd={request}\n").as_bytes())?;
        let mut reply = String::new();
        (&mut self.stream).take(MAX_REPLY_BYTES).read_line(&mut reply)?;
        if !reply.ends_with('\n') {
            return Err(io::Error::other(format!("no whole reply to \"{request}\"")));
        }
        let refused = field(&reply, "rc").is_ok_and(|code| code != "0");
        if refused || field(&reply, "cmd")? != answer {
            return Err(io::Error::other(format!("the reply to \"{request}\" was {reply:?}")));
        }
        Ok(reply)
    }
}

fn field<'a>(reply: &'a str, key: &str) -> io::Result<&'a str> {
    let mut pairs = reply.split_whitespace().filter_map(|word| word.split_once('='));
    let value = pairs.find(|(name, _)| *name == key).map(|(_, value)| value);
    value.ok_or_else(|| io::Error::other(format!("no {key} in the reply {reply:?}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A launcher that has its replies ready.
    struct Script<R> {
        replies: R,
        heard: Vec<u8>,
    }

    impl<R: Read> Read for Script<R> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.replies.read(buffer)
        }
    }

    impl<R> Write for Script<R> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.heard.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn rank_0_puts_its_word_and_finalises() {
        let replies = "pmi_version=1 rc=0 cmd=response_to_init\ncmd=my_kvsname kvsname=kvs_7\n\
            cmd=put_result rc=0 msg=success\ncmd=barrier_out\n\
            value=a=b cmd=get_result rc=0\ncmd=finalize_ack\n";
        let mut script = Script { replies: replies.as_bytes(), heard: Vec::new() };
        let mut pmi = Pmi::start(&mut script).unwrap();
        assert_eq!(pmi.job(), "kvs_7");
        assert_eq!(pmi.share(Some("a=b")).unwrap(), "a=b");
        pmi.finish().unwrap();
        let requests = "cmd=init pmi_version=1 pmi_subversion=1\ncmd=get_my_kvsname\n\
            cmd=put kvsname=kvs_7 key=spmd-rank-0 value=a=b\ncmd=barrier_in\n\
            cmd=get kvsname=kvs_7 key=spmd-rank-0\ncmd=finalize\n";
        assert_eq!(String::from_utf8(script.heard).unwrap(), requests);
    }

    #[test]
    fn a_refusal_nonsense_or_an_endless_line_is_an_error() {
        let cases: [(Box<dyn Read>, _); 5] = [
            (Box::new(&b""[..]), "no whole reply"),
            (Box::new(&b"cmd=response_to_init rc=-1\n"[..]), "rc=-1"),
            (Box::new(&b"cmd=barrier_out\n"[..]), "barrier_out"),
            (Box::new(&b"cmd=response_to_init\ncmd=my_kvsname\n"[..]), "no kvsname"),
            (Box::new(io::repeat(b'x')), "no whole reply"),
        ];
        for (replies, words) in cases {
            let Err(error) = Pmi::start(Script { replies, heard: Vec::new() }) else {
                panic!("expected {words}");
            };
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}
