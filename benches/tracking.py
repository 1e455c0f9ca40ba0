"""Scores `roadvqa watch` against people's tracks, beside ByteTrack on the same detections.

    cargo xtask quality tracking

The folder has clips.jsonl, with each clip's tracks, and labels.jsonl, with their boxes in some frames. IDF1 is taken over
those frames, at an overlap of 0.5. Both trackers' boxes are interpolated to them from the two nearest looks. A
track of ours starts with the box of its `appear` event.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import motmetrics
import numpy as np
import supervision

VEHICLES = {"car", "truck", "bus", "motorcycle", "train"}
# ByteTrack gets the best of these settings on all the clips: the score that starts a track, and the cost that still matches.
BYTETRACK_SETTINGS = [(start, match) for start in (0.25, 0.5, 0.7) for match in (0.8, 0.9, 0.95)]

# For each look, its time and each track's box.
Tracks = list[tuple[float, dict[int, list[float]]]]


def read_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def bytetrack(looks: list[Any], start: float, match: float) -> Tracks:
    rate = (len(looks) - 1) / looks[-1]["seconds"]
    tracker = supervision.ByteTrack(start, lost_track_buffer=75, minimum_matching_threshold=match, frame_rate=rate)
    tracks: Tracks = []
    for look in looks:
        found = [seen for seen in look["detections"] if seen["label"] in VEHICLES]
        boxes, scores = np.array([seen["box"] for seen in found]), np.array([seen["score"] for seen in found])
        kept = tracker.update_with_detections(supervision.Detections(boxes.reshape(-1, 4), confidence=scores))
        tracks.append((look["seconds"], dict(zip(kept.tracker_id.tolist(), kept.xyxy.tolist(), strict=True))))
    return tracks


def boxes_at(tracks: Tracks, seconds: float) -> dict[int, Any]:
    after = next((place for place, (at, _) in enumerate(tracks) if at > seconds), len(tracks) - 1)
    (start, first), (end, second) = tracks[after - 1], tracks[after]
    share = (seconds - start) / (end - start)
    between = {key: (1 - share) * np.array(first[key]) + share * np.array(second[key]) for key in first.keys() & second}
    return (first if share < 0.5 else second) | between


def idf1(clips: list[Any], tracks: list[Tracks]) -> float:
    def sized(boxes: Any) -> Any:
        return np.array([[x0, y0, x1 - x0, y1 - y0] for x0, y0, x1, y1 in boxes]).reshape(-1, 4)

    accumulators = []
    for clip, own in zip(clips, tracks, strict=True):
        accumulators.append(motmetrics.MOTAccumulator(auto_id=True))
        for frame in clip["labelled"]:
            truth = {seen["extra"]["track"]: seen["box"] for seen in frame["objects"]}
            found = boxes_at(own, frame["attributes"]["frame"] / clip["fps"])
            overlaps = motmetrics.distances.boxiou(sized(truth.values())[:, None], sized(found.values())[None])
            accumulators[-1].update(list(truth), list(found), np.where(overlaps >= 0.5, 1 - overlaps, np.nan))
    return float(
        motmetrics.metrics.create().compute_many(accumulators, metrics=["idf1"], generate_overall=True).idf1.iloc[-1]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roadvqa")
    parser.add_argument("folder", type=Path)
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="for `watch`")
    args = parser.parse_args()
    clips, labels = read_lines(args.folder / "clips.jsonl"), read_lines(args.folder / "labels.jsonl")
    for clip in clips:
        clip["labelled"] = [frame for frame in labels if frame["attributes"]["clip"] == clip["video"]]
        with tempfile.TemporaryDirectory() as scratch:
            started, file = time.perf_counter(), Path(scratch) / "tracks.jsonl"
            command = [args.roadvqa, "watch", args.folder / clip["video"], "--json", "--tracks", file, *args.flags]
            *events, totals = map(json.loads, subprocess.check_output(command).splitlines())
            clip |= {"time": time.perf_counter() - started, "looks": read_lines(file)}
        clip["count"] = sum(totals["counts"].get(label, 0) for label in VEHICLES)
        looks = {look["seconds"]: look for look in clip["looks"]}
        for event in events:
            if event["event"] == "appear":
                looks[event["seconds"]]["tracks"][str(event["track"])] = event

    def vehicles(look: Any) -> dict[int, list[float]]:
        return {int(key): seen["box"] for key, seen in look["tracks"].items() if seen["label"] in VEHICLES}

    ours = [[(look["seconds"], vehicles(look)) for look in clip["looks"]] for clip in clips]
    candidates = ([bytetrack(clip["looks"], *settings) for clip in clips] for settings in BYTETRACK_SETTINGS)
    theirs = max(candidates, key=lambda tracks: idf1(clips, tracks))
    print("| Clip | People's count | Ours | ByteTrack's | Our IDF1 | ByteTrack's | Time, over the clip's |")
    print("| --- | --: | --: | --: | --: | --: | --: |")
    errors = []
    for clip, own, other in zip(clips, ours, theirs, strict=True):
        counts = [len(clip["tracks"]), clip["count"], len({key for _, boxes in other for key in boxes})]
        errors.append([abs(count / counts[0] - 1) for count in counts[1:]])
        figures = [idf1([clip], [own]), idf1([clip], [other]), clip["time"] * clip["fps"] / clip["frames"]]
        print("|", " | ".join([Path(clip["video"]).stem, *map(str, counts), *(f"{it:.2f}" for it in figures)]), "|")
    own_error, other_error = np.mean(errors, axis=0)
    print(
        f"| All | | {own_error:.0%} off | {other_error:.0%} off | {idf1(clips, ours):.2f} | {idf1(clips, theirs):.2f} | |"
    )


if __name__ == "__main__":
    main()
