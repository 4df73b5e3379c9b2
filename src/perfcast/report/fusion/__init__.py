"""The page of each result of `fusion`."""

PAGES = {
    "Accelerator": "hardware.accelerator_page",
    "Presets": "hardware.presets_page",
    "Cost": "schedules.cost_page",
    "Search": "searches.search_page",
    "Sweep": "sweeps.sweep_page",
    "Stream": "streams.stream_page",
}
