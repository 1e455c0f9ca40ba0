//! Video files, through FFmpeg's programs.

use std::ffi::OsString;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::Cause;
use super::timeline::{Packet, Timeline};
use crate::Image;

/// Playlists are left out, since they would have FFmpeg open other files. Sound is let in only to
/// be named as such.
const FORMATS: &str = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif,h264,hevc,m4v,mjpeg,mxf,dhav,\
    yuv4mpegpipe,mp3,wav,aac,flac";
/// The containers whose index lets FFmpeg land on an exact frame.
const SEEKABLE: [&str; 2] = ["mov", "matroska"];
/// Seeking costs a new process and the frames since a key frame, so a smaller gap is decoded through.
const SEEK_GAP: usize = 150;
/// The transfer functions of high dynamic range: HLG and PQ.
const HDR: [&str; 2] = ["arib-std-b67", "smpte2084"];
/// To sRGB's range, with white at BT.2408's 203 nits. Only the brightest tenth is compressed.
const TONE_MAP: &str = ",zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,\
    tonemap=mobius:param=0.9:desat=0,zscale=t=bt709:r=pc,format=gbrp";

pub(super) struct Stream {
    /// With the protocol before it, so that no name is taken for a flag or a URL.
    input: OsString,
    /// As shown: with square pixels, and after any rotation.
    pub size: (u32, u32),
    pub timeline: Timeline,
    /// The timestamp that seeking counts from, if the file can be sought in.
    seek_origin: Option<f64>,
    is_hdr: bool,
}

impl Stream {
    /// Reads the container without decoding a picture.
    pub(super) fn probe(path: &Path) -> Result<Self, Cause> {
        if !path.metadata()?.is_file() {
            return Err(Cause::Refused("it is neither a file nor a folder".into()));
        }
        let mut input = OsString::from("file:");
        input.push(std::path::absolute(path)?);
        let entries = "packet=pts_time,flags:stream=width,height,avg_frame_rate,r_frame_rate,nb_frames,\
            sample_aspect_ratio,color_transfer:stream_side_data=rotation:format=format_name,start_time";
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
        let pixel_width = values("sample_aspect_ratio").find_map(fraction).unwrap_or(1.0);
        let width = (width * pixel_width).round().max(1.0);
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

        let packets = values("pts_time").zip(values("flags")).map(|(time, flags)| Packet {
            time: time.parse().ok(),
            is_key: flags.contains('K'),
            is_hidden: flags.contains('D'),
        });
        let rate = values("avg_frame_rate").chain(values("r_frame_rate")).find_map(fraction);
        let timeline = rate
            .and_then(|rate| Timeline::new(&packets.collect::<Vec<_>>(), rate))
            .ok_or_else(|| Cause::Damaged("it has no frame rate".into()))?;

        let is_seekable = !timeline.times.is_empty()
            && values("format_name")
                .any(|names| SEEKABLE.iter().any(|name| names.starts_with(name)));
        let is_turned =
            number("rotation").is_some_and(|degrees| (degrees.abs() % 180.0 - 90.0).abs() < 1.0);
        let size =
            if is_turned { (height as u32, width as u32) } else { (width as u32, height as u32) };
        Ok(Self {
            input,
            size,
            timeline,
            seek_origin: is_seekable.then(|| number("start_time").unwrap_or(0.0)),
            is_hdr: values("color_transfer").any(|name| HDR.contains(&name)),
        })
    }

    /// The picture at each of these rising ticks.
    pub(super) fn decode(
        &self,
        ticks: &[usize],
    ) -> impl Iterator<Item = Result<Image, Cause>> + Send + use<'_> {
        let frames: Vec<usize> = ticks.iter().map(|&tick| self.timeline.frame_at(tick)).collect();
        let runs = frames.chunk_by(|a, b| self.seek_origin.is_none() || b - a < SEEK_GAP);
        let runs: Vec<Vec<usize>> = runs.map(<[usize]>::to_vec).collect();
        runs.into_iter().flat_map(move |run| {
            let mut decoder = None;
            let mut last: Option<(usize, Image)> = None;
            (0..run.len()).map(move |position| {
                let frame = run[position];
                if let Some((_, image)) = last.as_ref().filter(|(held, _)| *held == frame) {
                    return Ok(image.clone());
                }
                if decoder.is_none() {
                    decoder = Some(self.start(run.clone())?);
                }
                Ok(last.insert((frame, self.read_frame(decoder.as_mut(), frame)?)).1.clone())
            })
        })
    }

    /// The picture at every `step`th of these ticks.
    pub(super) fn play(
        &self,
        ticks: Range<usize>,
        step: usize,
    ) -> impl Iterator<Item = Result<Image, Cause>> + Send + use<'_> {
        let (first, rate) = (self.timeline.frame_at(ticks.start), self.timeline.rate);
        // The last frame is held a little, since FFmpeg may round the clip's end down.
        let filter = match self.timeline.times.first() {
            Some(origin) => format!(
                "tpad=stop_mode=clone:stop=2,fps={rate}:start_time={:.6}",
                origin + ticks.start as f64 / rate
            ),
            None => format!("select='gte(n,{first})'"),
        };
        let (ticks, mut decoder) = (ticks.step_by(step), None);
        let count = ticks.len();
        ticks.map(move |tick| {
            if decoder.is_none() {
                decoder = Some(self.spawn(first, &format!("{filter},framestep={step}"), count)?);
            }
            self.read_frame(decoder.as_mut(), self.timeline.frame_at(tick))
        })
    }

    fn start(&self, mut run: Vec<usize>) -> Result<Decoder, Cause> {
        run.dedup();
        self.spawn(run[0], &format!("select='{}'", self.selection(&run)), run.len())
    }

    /// Decodes from at or before the frame `first`, and writes the first `count` frames that pass the filter.
    fn spawn(&self, first: usize, filter: &str, count: usize) -> Result<Decoder, Cause> {
        let mut command = command("ffmpeg");
        if let Some(origin) = self.seek_origin.filter(|_| first >= SEEK_GAP) {
            let seconds = self.timeline.just_before(first) - origin;
            command.args(["-noaccurate_seek", "-ss", &format!("{seconds:.6}")]);
        }
        let (filter, (width, height)) =
            (format!("{filter}{}", if self.is_hdr { TONE_MAP } else { "" }), self.size);
        command
            // A change of resolution would otherwise start the count of frames again.
            .args(["-copyts", "-reinit_filter", "0", "-i"])
            .arg(&self.input)
            .args(["-map", "0:V:0", "-vf", &filter, "-s", &format!("{width}x{height}")])
            .args(["-fps_mode", "passthrough", "-frames:v", &count.to_string()])
            .args(["-f", "rawvideo", "-pix_fmt", "rgb24", "pipe:1"]);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        child.map(Decoder).map_err(|error| not_run("ffmpeg", error))
    }

    /// An expression that is true for these frames, as a balanced sum since FFmpeg limits its depth.
    fn selection(&self, frames: &[usize]) -> String {
        match *frames {
            [frame] if self.timeline.times.is_empty() => format!("eq(n,{frame})"),
            [frame] => {
                format!("gte(t,{0:.6})*not(gte(prev_t,{0:.6}))", self.timeline.just_before(frame))
            }
            _ => {
                let (left, right) = frames.split_at(frames.len() / 2);
                format!("({}+{})", self.selection(left), self.selection(right))
            }
        }
    }

    fn read_frame(&self, decoder: Option<&mut Decoder>, frame: usize) -> Result<Image, Cause> {
        let (width, height) = self.size;
        let mut pixels = vec![0; 3 * width as usize * height as usize];
        let output = decoder.and_then(|decoder| decoder.0.stdout.as_mut());
        if let Some(Ok(())) = output.map(|output| output.read_exact(&mut pixels)) {
            return Ok(Image::from_rgb(width, height, pixels)?);
        }
        let Timeline { times, rate, .. } = &self.timeline;
        let seconds = times.get(frame).map_or(frame as f64 / rate, |time| time - times[0]);
        let hint = if self.is_hdr { "; HDR needs an FFmpeg with the zscale filter" } else { "" };
        Err(Cause::Damaged(format!("the frame at {seconds:.1} s cannot be decoded{hint}")))
    }
}

/// It is killed when dropped.
pub(super) struct Decoder(pub Child);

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

pub(super) fn not_run(program: &'static str, error: io::Error) -> Cause {
    if error.kind() == io::ErrorKind::NotFound { Cause::NoProgram(program) } else { error.into() }
}

fn fraction(text: &str) -> Option<f64> {
    let (above, below) = text.split_once(['/', ':'])?;
    Some(above.parse::<f64>().ok()? / below.parse::<f64>().ok()?).filter(|rate| rate.is_normal())
}
