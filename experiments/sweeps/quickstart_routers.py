"""Does every router train the quickstart as it stands? A check that each works, not a ranking."""

CONFIG = "quickstart"
OVER = {
    "model.routing": [
        *("fm", "fm_original", "star", "dynamic", "em"),
        *("self", "inverted_dot", "attention", "uniform", "none"),
    ]
}
