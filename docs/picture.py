"""Makes the README's picture from a bundled sample: `python docs/picture.py`. It needs Pillow."""

import io
from pathlib import Path

import altair as alt
from PIL import Image

import rlpe_offline as rlpe

compared = rlpe.compare("sample:shop", by="channel")
plot = compared.result.plot
config = plot.values().config


def panel(chart, title, subtitle, **size):
    chart.config = alt.Undefined  # only the outermost chart may have one
    chart.title.text, chart.title.subtitle = title, subtitle
    return chart.properties(**size)


graph = panel(plot.graph(), "How sessions move", "Each page's value, and the steps logged from it (n).")
beside = alt.vconcat(
    panel(
        plot.values(),
        "The chance of a purchase",
        "95% intervals. Triangles are starved.",
        width=340,
        height=340,
    ),
    panel(
        plot.coverage(), "How much was logged", "Under 30 steps, a state is starved.", width=340, height=290
    ),
    panel(plot.comparison(compared), "Channels compared", "95% intervals.", width=340),
    spacing=44,
)
png = io.BytesIO()
alt.hconcat(graph, beside, spacing=40, config=config, padding=16).save(png, format="png", scale_factor=1.4)
Image.open(png).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(
    Path(__file__).with_suffix(".png"), optimize=True
)
