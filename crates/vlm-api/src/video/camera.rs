//! Live streams, through FFmpeg.

use std::collections::VecDeque;
use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::ffmpeg::{Decoder, not_run};
use super::{Cause, VideoError};
use crate::Image;

const SCHEMES: [&str; 9] = ["rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "srt", "tcp", "udp"];
/// Without `file`, a server's playlist cannot have FFmpeg read this machine's files.
const PROTOCOLS: &str = "pipe,tcp,tls,udp,rtp,http,https,rtmp,rtmps,srt,crypto";
/// A connection that is silent for this long, or whose decoding has fallen so far behind, is made anew.
const PATIENCE: Duration = Duration::from_secs(10);
/// The first and the longest wait before another try.
const WAITS: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(5)];
/// How many seconds of frames wait for a slow reader.
const HELD_SECONDS: f64 = 1.5;
/// FFmpeg's messages can hold the address, so only these phrases of them are passed on.
const CAUSES: [&str; 10] = [
    "401 Unauthorized",
    "403 Forbidden",
    "404 Not Found",
    "Connection refused",
    "Connection timed out",
    "Failed to resolve hostname",
    "No route to host",
    "Protocol not found",
    "matches no streams",
    "Invalid data found",
];

/// The address of a live stream. It shows only its host, since cameras take passwords in the path and the query too.
///
/// ```
/// let camera = vlm_api::Camera::new("rtsp://admin:secret@192.0.2.7:554/main")?;
/// assert_eq!(camera.to_string(), "rtsp://192.0.2.7:554");
/// # Ok::<(), vlm_api::VideoError>(())
/// ```
#[derive(Clone)]
pub struct Camera {
    address: String,
    scheme: &'static str,
}

/// What a [`Feed`] brings.
#[derive(Debug)]
#[non_exhaustive]
pub enum Signal {
    /// A picture, and the seconds since the first.
    Frame(f64, Image),
    /// The connection broke, and why. It is tried again until frames come.
    Lost(String),
}

/// A camera's latest frames. The oldest are dropped if they are not taken in time. Dropping it disconnects.
pub struct Feed(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Result<Signal, VideoError>>,
    dropped: u64,
    decoder: Option<Decoder>,
    is_closed: bool,
}

impl Camera {
    /// Whether the text is meant as an address, and not as a file's name.
    pub fn is_address(text: &str) -> bool {
        text.split_once("://").is_some_and(|(scheme, _)| {
            scheme.len() > 1 && scheme.trim_start().bytes().all(|byte| byte.is_ascii_alphanumeric())
        })
    }

    /// An RTSP, RTMP, HTTP, SRT, TCP or UDP address.
    pub fn new(address: &str) -> Result<Self, VideoError> {
        let refuse =
            |reason: String| VideoError { name: "stream".into(), cause: Cause::Refused(reason) };
        let (given, rest) = address.trim().split_once("://").unwrap_or_default();
        let scheme = SCHEMES.into_iter().find(|scheme| scheme.eq_ignore_ascii_case(given));
        let scheme = scheme.ok_or_else(|| {
            refuse(format!("its address must start with one of {}", SCHEMES.join(", ")))
        })?;
        if rest.contains(char::is_control) {
            return Err(refuse("its address holds a control character".into()));
        }
        Ok(Self { address: format!("{scheme}://{rest}"), scheme })
    }

    /// Connects in the background, for so many frames a second.
    pub fn play(&self, rate: f64) -> Feed {
        let (camera, shared) = (self.clone(), Arc::<Shared>::default());
        let feed = Feed(shared.clone());
        thread::spawn(move || camera.keep_receiving(rate, &shared));
        feed
    }

    /// A first connection that fails is an error, since the address is then likely wrong. Later ones are tried for ever.
    fn keep_receiving(&self, rate: f64, shared: &Shared) {
        let (mut clock, mut wait) = (None, WAITS[0]);
        while !shared.lock().is_closed {
            let before = clock;
            let cause = self.receive(rate, shared, &mut clock).unwrap_or_else(|cause| cause);
            match clock {
                None => {
                    return shared.push(
                        Err(VideoError { name: self.to_string().into(), cause }),
                        usize::MAX,
                    );
                }
                _ if clock == before => wait = (2 * wait).min(WAITS[1]),
                _ => {
                    shared.push(Ok(Signal::Lost(cause.to_string())), usize::MAX);
                    wait = WAITS[0];
                }
            }
            thread::sleep(wait);
        }
    }

    /// One connection, and why it ended. `clock` has when the very first frame came, and the last one's time.
    fn receive(
        &self,
        rate: f64,
        shared: &Shared,
        clock: &mut Option<(Instant, f64)>,
    ) -> Result<Cause, Cause> {
        let mut child = self.command(rate).spawn().map_err(|error| not_run("ffmpeg", error))?;
        let (input, output, messages) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let ((mut input, output), messages) =
            input.zip(output).zip(messages).expect("all three are piped");
        {
            let (decoder, mut state) = (Decoder(child), shared.lock());
            state.decoder = (!state.is_closed).then_some(decoder);
        }
        input.write_all(self.playlist().as_bytes())?;
        drop(input);
        let cause = thread::spawn(move || {
            let known = |line: Vec<u8>| {
                CAUSES.into_iter().find(|cause| String::from_utf8_lossy(&line).contains(cause))
            };
            BufReader::new(messages)
                .split(b'\n')
                .map_while(Result::ok)
                .filter_map(known)
                .reduce(|first, _| first)
        });

        let (mut output, mut next) = (BufReader::new(output), None);
        while let Some(image) = read_ppm(&mut output) {
            let (origin, last) = clock.unwrap_or((Instant::now(), -1.0 / rate));
            let now = origin.elapsed().as_secs_f64();
            let seconds =
                next.unwrap_or(if clock.is_some() { now.max(last + 1.0 / rate) } else { 0.0 });
            (*clock, next) = (Some((origin, seconds)), Some(seconds + 1.0 / rate));
            shared.push(Ok(Signal::Frame(seconds, image)), (HELD_SECONDS * rate).ceil() as usize);
            if now - seconds > PATIENCE.as_secs_f64() {
                break;
            }
        }
        shared.lock().decoder = None;
        Ok(Cause::Refused(cause.join().ok().flatten().unwrap_or("the stream ended").into()))
    }

    fn command(&self, rate: f64) -> Command {
        let mut command = Command::new("ffmpeg");
        command
            .args(["-v", "error", "-protocol_whitelist", PROTOCOLS, "-analyzeduration", "100000"])
            .args(["-f", "concat", "-safe", "0", "-i", "pipe:0", "-map", "0:V:0"])
            .args(["-vf", &format!("fps={rate},scale=iw*sar:ih"), "-pix_fmt", "rgb24"])
            .args([
                "-c:v",
                "ppm",
                "-threads",
                "1",
                "-flush_packets",
                "1",
                "-f",
                "image2pipe",
                "pipe:1",
            ])
            // With this set, FFmpeg would write the address to a file.
            .env_remove("FFREPORT");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// The address goes to FFmpeg as a playlist of one entry, since any user can read a program's arguments.
    fn playlist(&self) -> String {
        let options = match self.scheme {
            "rtsp" | "rtsps" => "option rtsp_transport tcp\noption timeout",
            _ => "option rw_timeout",
        };
        let quoted = self.address.replace('\'', r"'\''");
        format!(
            "file '{quoted}'\noption analyzeduration 500000\n{options} {}\n",
            PATIENCE.as_micros()
        )
    }
}

/// As FFmpeg writes it: three lines, and then the pixels.
fn read_ppm(output: &mut impl BufRead) -> Option<Image> {
    let mut header = String::new();
    (0..3).try_for_each(|_| output.read_line(&mut header).map(drop)).ok()?;
    let mut numbers = header.split_whitespace().skip(1).map(|number| number.parse::<u32>().ok());
    let (width, height) = (numbers.next()??, numbers.next()??);
    let count =
        Some(u64::from(width) * u64::from(height)).filter(|&count| count <= Image::MAX_PIXELS)?;
    let mut pixels = Vec::with_capacity(3 * count as usize);
    output.take(3 * count).read_to_end(&mut pixels).ok()?;
    Image::from_rgb(width, height, pixels).ok()
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Drops the oldest frame if there are `most` signals already.
    fn push(&self, signal: Result<Signal, VideoError>, most: usize) {
        let mut state = self.lock();
        let oldest =
            state.waiting.iter().position(|signal| matches!(signal, Ok(Signal::Frame(..))));
        if let Some(oldest) = oldest.filter(|_| state.waiting.len() >= most) {
            state.waiting.remove(oldest);
            state.dropped += 1;
        }
        state.waiting.push_back(signal);
        self.has_changed.notify_all();
    }
}

impl Feed {
    /// The next signal, or `None` if none comes in time. After an error, none ever does.
    pub fn next_within(&self, time: Duration) -> Option<Result<Signal, VideoError>> {
        let waited = self
            .0
            .has_changed
            .wait_timeout_while(self.0.lock(), time, |state| state.waiting.is_empty());
        waited.unwrap_or_else(PoisonError::into_inner).0.waiting.pop_front()
    }

    /// Whether more signals wait already.
    pub fn is_behind(&self) -> bool {
        !self.0.lock().waiting.is_empty()
    }

    /// How many frames were not taken in time.
    pub fn dropped(&self) -> u64 {
        self.0.lock().dropped
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        (state.is_closed, state.decoder) = (true, None);
    }
}

impl fmt::Display for Camera {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rest = &self.address[self.scheme.len() + "://".len()..];
        let (authority, after) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // A later @ can mean that a password holds a slash, and that what looks like the host is part of it.
        let host = authority.rsplit('@').next().filter(|_| !after.contains('@'));
        write!(formatter, "{}://{}", self.scheme, host.unwrap_or("…"))
    }
}

impl fmt::Debug for Camera {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Camera({self})")
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Feed").field("dropped", &self.dropped()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_form_of_a_password_is_shown() {
        for address in [
            "rtsp://admin:secret@host/main",
            "RTSP://admin:s@ecret@host",
            "rtsp://admin:secret/x@host/",
            "rtsp://admin:secret#x@host",
            "rtsp://host/user=admin_password=secret_channel=1",
            "http://host/video?pwd=a@secret",
            "srt://host:9000?passphrase=secret",
        ] {
            let shown = format!("{0} {0:?}", Camera::new(address).unwrap());
            assert!(!shown.contains("ecret") && !shown.contains("admin"), "{shown}");
        }
        for address in ["ftp://admin:secret@host", "rtsp://host\nfile secret", "file:///secret"] {
            assert!(!Camera::new(address).unwrap_err().to_string().contains("secret"));
        }
    }
}
