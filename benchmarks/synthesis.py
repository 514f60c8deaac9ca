"""How many times faster than real time a trained voice speaks, from text to samples, through Griffin-Lim."""

import argparse
import json
import time

import voxtrain

TEXTS = {
    "word": "Hello.",
    "sentence": "The ferry leaves at 7:45, and a ticket costs $25.",
    "page": " ".join(
        f"On day {day} the tide came in early, and we carried the boats up the beach." for day in range(30)
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    voice = voxtrain.load(parser.parse_args().model)
    voice.speak("Warm up.")
    speeds = {}
    for name, text in TEXTS.items():
        start = time.perf_counter()
        seconds = len(voice.speak(text)) / voice.sample_rate
        speeds[name] = {
            "seconds": round(seconds, 1),
            "times_real_time": round(seconds / (time.perf_counter() - start), 1),
        }
    print(json.dumps(speeds))


if __name__ == "__main__":
    main()
