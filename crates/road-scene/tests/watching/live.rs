//! Live streams, from an RTSP server of the test's own.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use vlm_api::{Camera, Image, Observation, Perceiver};

use crate::*;

const CHUNKS_A_SECOND: usize = 5;

/// MPEG-TS in pieces of a fifth of a second, each of which starts with a key frame.
fn encode(stage: &Stage, seconds: usize) -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let mut ffmpeg = Command::new("ffmpeg")
        .args("-v error -f rawvideo -pix_fmt rgb24 -s 320x240 -r 25 -i - -c:v libx264 -preset ultrafast -pix_fmt yuv420p -g 5".split(' '))
        .args("-f segment -segment_time 0.2 -segment_time_delta 0.02 -individual_header_trailer 0 -segment_format_options mpegts_flags=pat_pmt_at_frames %d.ts".split(' '))
        .current_dir(&folder).stdin(Stdio::piped()).spawn().unwrap();
    (0..25 * seconds).for_each(|index| {
        ffmpeg.stdin.as_mut().unwrap().write_all(stage.frame(index as f64 / 25.0).rgb()).unwrap()
    });
    assert!(ffmpeg.wait().unwrap().success());
    (0..seconds * CHUNKS_A_SECOND)
        .map(|index| std::fs::read(folder.path().join(format!("{index}.ts"))).unwrap())
        .collect()
}

/// Answers a client up to its PLAY. Like a camera, it wants the password `it's secret`.
fn shake_hands(client: &mut TcpStream) -> Option<()> {
    let mut lines = BufReader::new(client.try_clone().ok()?).lines();
    loop {
        let request: Vec<String> =
            lines.by_ref().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let number = request.iter().find(|line| line.starts_with("CSeq"))?;
        let (status, header, body) = match request[0].split(' ').next()? {
            _ if !request.iter().any(|line| line.ends_with("YWRtaW46aXQncyBzZWNyZXQ=")) => {
                ("401 Unauthorized", "WWW-Authenticate: Basic realm=\"x\"", "")
            }
            "DESCRIBE" => (
                "200 OK",
                "Content-Type: application/sdp",
                "v=0\r\ns=x\r\nm=video 0 RTP/AVP 33\r\na=control:track\r\n",
            ),
            _ => ("200 OK", "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1", ""),
        };
        write!(
            client,
            "RTSP/1.0 {status}\r\n{number}\r\n{header}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .ok()?;
        if request[0].starts_with("PLAY") && status.starts_with("200") {
            return Some(());
        }
    }
}

/// Plays the chunks as they are due, whether or not anyone listens, and hangs up after each `span` of them.
fn serve(chunks: Vec<Vec<u8>>, span: usize, password: &str) -> Source {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("rtsp://admin:{password}@{}/main", listener.local_addr().unwrap());
    thread::spawn(move || {
        let mut started = None;
        for mut client in listener.incoming().map(Result::unwrap) {
            if shake_hands(&mut client).is_none() {
                continue;
            }
            let started = *started.get_or_insert_with(Instant::now);
            let (first, mut sequence) =
                ((started.elapsed().as_secs_f64() * CHUNKS_A_SECOND as f64) as usize, 0u16);
            for (index, chunk) in chunks.iter().enumerate().skip(first).take(span) {
                thread::sleep(
                    (Duration::from_secs(index as u64) / CHUNKS_A_SECOND as u32)
                        .saturating_sub(started.elapsed()),
                );
                for payload in chunk.chunks(7 * 188) {
                    sequence += 1;
                    let header = [
                        &b"$\0"[..],
                        &(12 + payload.len() as u16).to_be_bytes(),
                        &[0x80, 33],
                        &sequence.to_be_bytes(),
                        &[0; 8],
                    ];
                    let _ = client.write_all(&[&header.concat(), payload].concat());
                }
            }
        }
    });
    Source::Live(Camera::new(&address).unwrap())
}

#[test]
fn ten_cuts_repeat_no_event() {
    let stage = Stage {
        actors: vec![
            actor("truck", &[(0.0, [130.0, 200.0]), (60.0, [130.0, 200.0])]),
            actor("car", &[(0.0, [30.0, 100.0]), (30.0, [300.0, 100.0]), (60.0, [300.0, 100.0])]),
        ],
        lamps: vec![(0.0, "amber"), (8.0, "green")],
        ..Stage::default()
    };
    let (source, detector, options) =
        (serve(encode(&stage, 60), 12, "it's%20secret"), ByColour::default(), options(JUNCTION));
    let (cancel, mut events) = (options.cancel.clone(), Vec::<Event>::new());
    let summary = Watcher::new(&detector, options)
        .watch(&source, &mut |update| {
            events.extend(if let Update::Event(event) = update {
                Some(event.clone())
            } else {
                None
            });
            if events.iter().filter(|event| event.kind == EventKind::Resumed).count() == 10 {
                cancel.cancel();
            }
            Ok(())
        })
        .unwrap();
    let count = |kind| events.iter().filter(|event| event.kind == kind).count();
    let told =
        format!("{:#?}", Vec::from_iter(events.iter().map(|event| (event.seconds, &event.text))));
    use EventKind::*;
    assert_eq!(
        [Appear, Stand, Light, Lost, Enter, RedLight, WrongWay].map(count),
        [2, 1, 1, 10, 0, 0, 0],
        "{told}"
    );
    assert!(count(Cross) <= 1 && !told.contains("secret"), "{told}");
    assert_eq!((summary.reconnections, summary.counts.values().sum::<u64>()), (10, 2));
    assert!(events.iter().all(|event| event.clock.is_some()));
}

#[test]
fn a_slow_detector_drops_frames_and_builds_no_backlog() {
    struct Slow;

    impl Perceiver for Slow {
        fn name(&self) -> &str {
            "slow"
        }

        fn perceive(&self, _: &Image) -> Result<Vec<Observation>, Error> {
            thread::sleep(Duration::from_secs(3));
            Ok(Vec::new())
        }
    }

    let mut options = WatchOptions::default();
    options.duration = Some(8.0);
    let (_, summary) = run(
        &Watcher::new(&Slow, options),
        &serve(encode(&Stage::default(), 14), usize::MAX, "it's%20secret"),
    );
    // Every frame up to the last one seen was either seen or dropped.
    assert!(
        summary.dropped > 0 && (summary.frames + summary.dropped) as f64 >= 12.0 * summary.seconds,
        "{summary:?}"
    );
    assert!((summary.frames as f64) < 12.0 * summary.seconds, "{summary:?}");
}

#[test]
fn a_wrong_password_is_an_error_that_does_not_show_it() {
    let error = serve(Vec::new(), 0, "not-the-secret").first_frame().unwrap_err();
    let shown = format!("{error} {error:?}");
    assert!(
        shown.contains("401 Unauthorized")
            && shown.contains("rtsp://127.0.0.1")
            && !shown.contains("secret"),
        "{shown}"
    );
}
