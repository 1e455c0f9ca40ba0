//! Video files, through FFmpeg's programs.

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::Cause;
use crate::Image;

/// Playlists are left out, since they would have FFmpeg open other files. Sound is let in only to
/// be named as such.
const FORMATS: &str = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif,h264,hevc,m4v,mjpeg,mxf,dhav,\
    yuv4mpegpipe,mp3,wav,aac,flac";
/// The containers whose index lets FFmpeg land on an exact frame.
const SEEKABLE: [&str; 2] = ["mov", "matroska"];
/// Seeking costs a new process and the frames since a key frame, so a smaller gap is decoded through.
const SEEK_GAP: usize = 150;

pub(super) struct Stream {
    /// With the protocol before it, so that no name is taken for a flag or a URL.
    input: OsString,
    pub frames: usize,
    /// As shown, after any rotation.
    pub size: (u32, u32),
    pub rate: f64,
    /// When each frame is shown, in seconds from the file's start. Empty if that is not reliable.
    times: Vec<f64>,
}

impl Stream {
    /// Reads the container without decoding a picture.
    pub(super) fn probe(path: &Path) -> Result<Self, Cause> {
        if !path.metadata()?.is_file() {
            return Err(Cause::Refused("it is neither a file nor a folder".into()));
        }
        let mut input = OsString::from("file:");
        input.push(std::path::absolute(path)?);
        let entries = "packet=pts_time,flags:stream=width,height,avg_frame_rate,r_frame_rate,nb_frames\
            :stream_side_data=rotation:format=format_name,start_time";
        let output = command("ffprobe")
            .args([
                "-select_streams",
                "V:0",
                "-show_entries",
                entries,
                "-of",
                "default=noprint_wrappers=1",
            ])
            .arg(&input)
            .output()
            .map_err(|error| not_run("ffprobe", error))?;
        let messages = String::from_utf8_lossy(&output.stderr);
        if !output.status.success() {
            let first = messages.lines().next().unwrap_or_default();
            return Err(Cause::Damaged(
                first
                    .rsplit("] ")
                    .next()
                    .unwrap_or(first)
                    .rsplit(": ")
                    .next()
                    .unwrap_or(first)
                    .into(),
            ));
        }
        let report = String::from_utf8_lossy(&output.stdout);
        let values =
            |key| report.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='));
        let number = |key| values(key).next().and_then(|value| value.parse::<f64>().ok());

        let (Some(width @ 1.0..), Some(height @ 1.0..)) = (number("width"), number("height"))
        else {
            return Err(Cause::Refused("it has no pictures, and perhaps only sound".into()));
        };
        if width * height > Image::MAX_PIXELS as f64 {
            return Err(Cause::Refused(format!(
                "its frames of {width}×{height} pixels are too large"
            )));
        }
        let (packets, declared) =
            (values("flags").count(), number("nb_frames").unwrap_or(0.0) as usize);
        if packets == 0 || (packets < declared && !messages.is_empty()) {
            return Err(Cause::CutOff(packets, declared));
        }

        let shown =
            values("pts_time").zip(values("flags")).filter(|(_, flags)| !flags.contains('D'));
        let start = number("start_time").unwrap_or(0.0);
        let times: Vec<Option<f64>> =
            shown.map(|(time, _)| Some(time.parse::<f64>().ok()? - start)).collect();
        let frames = times.len();
        let is_seekable =
            values("format_name").any(|names| SEEKABLE.iter().any(|name| names.starts_with(name)));
        let mut times = times
            .into_iter()
            .collect::<Option<Vec<f64>>>()
            .filter(|_| is_seekable)
            .unwrap_or_default();
        times.sort_by(f64::total_cmp);

        let is_turned =
            number("rotation").is_some_and(|degrees| (degrees.abs() % 180.0 - 90.0).abs() < 1.0);
        let size =
            if is_turned { (height as u32, width as u32) } else { (width as u32, height as u32) };
        let rate = values("avg_frame_rate").chain(values("r_frame_rate")).find_map(fraction);
        match rate.filter(|_| frames > 0) {
            Some(rate) => Ok(Self { input, frames, size, rate, times }),
            None => Err(Cause::Damaged("it has no frame rate".into())),
        }
    }

    /// The first frame that is shown `seconds` or more after `origin` is, if frames have times.
    pub(super) fn frame_after(&self, origin: usize, seconds: f64) -> Option<usize> {
        let wanted = self.times.get(origin)? + seconds.max(0.0) - 1e-4;
        Some(self.times.partition_point(|&time| time < wanted))
    }

    pub(super) fn decode(
        &self,
        indices: Vec<usize>,
    ) -> impl Iterator<Item = Result<Image, Cause>> + Send {
        let runs = indices.chunk_by(|a, b| self.times.is_empty() || b - a < SEEK_GAP);
        let runs: Vec<Vec<usize>> = runs.map(<[usize]>::to_vec).collect();
        runs.into_iter().flat_map(move |run| {
            let mut decoder = None;
            (0..run.len()).map(move |position| {
                if decoder.is_none() {
                    decoder = Some(self.start(&run)?);
                }
                self.read_frame(decoder.as_mut(), run[position])
            })
        })
    }

    fn start(&self, run: &[usize]) -> Result<Decoder, Cause> {
        let first = if self.times.is_empty() || run[0] < SEEK_GAP { 0 } else { run[0] };
        let mut command = command("ffmpeg");
        if first > 0 {
            command.args([
                "-ss",
                &format!("{:.6}", self.times[first - 1].midpoint(self.times[first])),
            ]);
        }
        let (filter, (width, height)) = (format!("select='{}'", selection(run, first)), self.size);
        command
            // A change of resolution would otherwise start the count of frames again.
            .args(["-reinit_filter", "0", "-i"])
            .arg(&self.input)
            .args(["-map", "0:V:0", "-vf", &filter, "-s", &format!("{width}x{height}")])
            .args(["-fps_mode", "passthrough", "-frames:v", &run.len().to_string()])
            .args(["-f", "rawvideo", "-pix_fmt", "rgb24", "pipe:1"]);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        child.map(Decoder).map_err(|error| not_run("ffmpeg", error))
    }

    fn read_frame(&self, decoder: Option<&mut Decoder>, index: usize) -> Result<Image, Cause> {
        let (width, height) = self.size;
        let mut pixels = vec![0; 3 * width as usize * height as usize];
        let output = decoder.and_then(|decoder| decoder.0.stdout.as_mut());
        match output.map(|output| output.read_exact(&mut pixels)) {
            Some(Ok(())) => Ok(Image::from_rgb(width, height, pixels)?),
            _ => Err(Cause::Damaged(format!(
                "the frame at {:.1} s cannot be decoded",
                index as f64 / self.rate
            ))),
        }
    }
}

struct Decoder(Child);

impl Drop for Decoder {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .args(["-v", "error", "-protocol_whitelist", "file", "-format_whitelist", FORMATS])
        .stdin(Stdio::null());
    command
}

fn not_run(program: &'static str, error: io::Error) -> Cause {
    if error.kind() == io::ErrorKind::NotFound { Cause::NoProgram(program) } else { error.into() }
}

/// An expression that is true for these frames, as a balanced sum since FFmpeg limits its depth.
fn selection(frames: &[usize], first: usize) -> String {
    match frames {
        [frame] => format!("eq(n,{})", frame - first),
        _ => {
            let (left, right) = frames.split_at(frames.len() / 2);
            format!("({}+{})", selection(left, first), selection(right, first))
        }
    }
}

fn fraction(text: &str) -> Option<f64> {
    let (above, below) = text.split_once('/')?;
    Some(above.parse::<f64>().ok()? / below.parse::<f64>().ok()?).filter(|rate| rate.is_normal())
}
