"""The answers that are worked out from a recording and its replays."""
