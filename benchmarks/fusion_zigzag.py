"""Prints the CPU seconds that zigzag-dse takes on layer.yaml and mapping.yaml. fusion.py runs it."""

import sys
import time

from zigzag import api
from zigzag.mapping.temporal_mapping import TemporalMappingType

# The stages of its API, without those that save and plot.
STAGES = (
    *(api.WorkloadParserStage, api.AcceleratorParserStage, api.SumStage, api.WorkloadStage),
    *(api.MinimalEnergyStage, api.SpatialMappingGeneratorStage, api.MinimalEnergyStage),
    *(api.TemporalMappingGeneratorStage, api.CostModelStage),
)

start_s = time.process_time()
api.MainStage(
    list_of_callables=list(STAGES),
    accelerator=sys.argv[1],
    workload="layer.yaml",
    mapping="mapping.yaml",
    loma_lpf_limit=6,
    loma_show_progress_bar=False,
    nb_mappings_generated=1,
    enable_mix_spatial_mapping_generation=False,
    access_same_data_considered_as_no_access=True,
    temporal_mapping_type=TemporalMappingType("uneven"),
).run()
print(time.process_time() - start_s)
