"""The page of each result of `split`."""

PAGES = {
    "Plan": "plans.plan_page",
    "Export": "running.export_page",
    "Run": "running.run_page",
    "Simulation": "running.simulation_page",
    "Normalized": "learning.normalized_page",
    "Training": "learning.training_page",
}
