"""The page of each result of `latency`."""

PAGES = {
    "Prediction": "predictions.prediction_page",
    "Comparison": "predictions.comparison_page",
    "Measurement": "predictions.measurement_page",
    "Evaluation": "predictions.evaluation_page",
    "Overview": "devices.overview_page",
    "TableOverview": "devices.table_overview_page",
    "LayerPredictions": "layer_times.predictions_page",
    "LayerEvaluation": "layer_times.evaluation_page",
    "Catalog": "devices.catalog_page",
    "GeneratedLayers": "layer_tables.generated_page",
    "MeasuredLayers": "layer_tables.measured_page",
    "CombinedLayers": "layer_tables.combined_page",
    "SplitLayers": "layer_tables.split_page",
    "Trace": "traces.trace_page",
    "TraceFolder": "traces.folder_page",
}
