"""The files that results are written to. Commands check these paths before they read anything."""

REPORT = "report.html"
ANNOTATED = "annotated.h5ad"
MODEL_FILES = (
    "model.json",
    "edges.csv",
    "contexts.csv",
    "loadings.csv",
    "top_features.csv",
    "enrichment.csv",
    "graph.svg",
    "graph.graphml",
)
EFFECT_FILES = ("effects.csv", "effects.parquet", "effects_by_context.csv")
SCREEN_FILES = (
    REPORT,
    *EFFECT_FILES,
    *(f"{kind}/{name}" for kind in ("latent", "confounded") for name in (*MODEL_FILES, REPORT)),
)
