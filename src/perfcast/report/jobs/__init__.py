"""The page of each result of `jobs`."""

PAGES = {
    "FeatureTable": "features.feature_page",
    "Answers": "recognition.answers_page",
    "Recognition": "recognition.evaluation_page",
    "Training": "recognition.training_page",
    "Rooflines": "roofline.roofline_page",
    "Waste": "waste.waste_page",
}
