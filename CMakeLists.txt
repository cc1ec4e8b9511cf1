cmake_minimum_required(VERSION 3.28.0...3.28.0 FATAL_ERROR)

project(UpperAirwaySeg)

set(EXTENSION_HOMEPAGE "https://github.com/UpperAirwaySeg/UpperAirwaySeg")
set(EXTENSION_CATEGORY "Segmentation")
set(EXTENSION_CONTRIBUTORS "The UpperAirwaySeg contributors")
set(EXTENSION_DESCRIPTION "Segments the upper airway and the tissues around it in MRI, and measures their volumes and tongue fat. For sleep-apnoea research.")
set(EXTENSION_ICONURL "https://raw.githubusercontent.com/UpperAirwaySeg/UpperAirwaySeg/main/Resources/Icons/UpperAirwaySeg.png")
set(EXTENSION_SCREENSHOTURLS "https://raw.githubusercontent.com/UpperAirwaySeg/UpperAirwaySeg/main/docs/images/results.jpg")
set(EXTENSION_DEPENDS "PyTorch")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(UpperAirwaySeg)

# The library and the resources are installed from here, so that they land beside the entry script.
# Files that are not listed are not shipped; a test compares these lists with the tree.
slicerMacroBuildScriptedModule(
  NAME UpperAirwaySegLib
  SCRIPTS
    UpperAirwaySegLib/__init__.py
    UpperAirwaySegLib/__main__.py
    UpperAirwaySegLib/anatomy.py
    UpperAirwaySegLib/cli.py
    UpperAirwaySegLib/cutting.py
    UpperAirwaySegLib/draft.py
    UpperAirwaySegLib/errors.py
    UpperAirwaySegLib/inference/__init__.py
    UpperAirwaySegLib/inference/cine.py
    UpperAirwaySegLib/inference/device.py
    UpperAirwaySegLib/inference/engine.py
    UpperAirwaySegLib/inference/intensity.py
    UpperAirwaySegLib/inference/locate.py
    UpperAirwaySegLib/inference/model.py
    UpperAirwaySegLib/inference/region.py
    UpperAirwaySegLib/inference/sampling.py
    UpperAirwaySegLib/inference/scores.py
    UpperAirwaySegLib/inference/series_engine.py
    UpperAirwaySegLib/inference/static.py
    UpperAirwaySegLib/io/__init__.py
    UpperAirwaySegLib/io/dicom.py
    UpperAirwaySegLib/io/dicom_frames.py
    UpperAirwaySegLib/io/dicom_pixels.py
    UpperAirwaySegLib/io/dicom_times.py
    UpperAirwaySegLib/io/drafts.py
    UpperAirwaySegLib/io/frame_times.py
    UpperAirwaySegLib/io/images.py
    UpperAirwaySegLib/io/labels.py
    UpperAirwaySegLib/io/movies.py
    UpperAirwaySegLib/io/nifti.py
    UpperAirwaySegLib/io/nrrd.py
    UpperAirwaySegLib/io/results.py
    UpperAirwaySegLib/io/scans.py
    UpperAirwaySegLib/io/series_labels.py
    UpperAirwaySegLib/io/series_results.py
    UpperAirwaySegLib/io/stored_frames.py
    UpperAirwaySegLib/io/surfaces.py
    UpperAirwaySegLib/levels.py
    UpperAirwaySegLib/measurement/__init__.py
    UpperAirwaySegLib/measurement/calibre.py
    UpperAirwaySegLib/measurement/curves.py
    UpperAirwaySegLib/measurement/flags.py
    UpperAirwaySegLib/measurement/placing.py
    UpperAirwaySegLib/measurement/record.py
    UpperAirwaySegLib/measurement/rows.py
    UpperAirwaySegLib/measurement/sections.py
    UpperAirwaySegLib/measurement/series_record.py
    UpperAirwaySegLib/measurement/series_rows.py
    UpperAirwaySegLib/measurement/shading.py
    UpperAirwaySegLib/measurement/statistics.py
    UpperAirwaySegLib/measurement/tongue_fat.py
    UpperAirwaySegLib/measurement/volumes.py
    UpperAirwaySegLib/modes.py
    UpperAirwaySegLib/networks/__init__.py
    UpperAirwaySegLib/networks/losses.py
    UpperAirwaySegLib/networks/unet.py
    UpperAirwaySegLib/networks/votes.py
    UpperAirwaySegLib/panel/__init__.py
    UpperAirwaySegLib/panel/controls.py
    UpperAirwaySegLib/panel/curves_view.py
    UpperAirwaySegLib/panel/dialogs.py
    UpperAirwaySegLib/panel/following.py
    UpperAirwaySegLib/panel/frame_fields.py
    UpperAirwaySegLib/panel/jobs.py
    UpperAirwaySegLib/panel/level_row.py
    UpperAirwaySegLib/panel/mode_row.py
    UpperAirwaySegLib/panel/panel.py
    UpperAirwaySegLib/panel/results_view.py
    UpperAirwaySegLib/panel/runner.py
    UpperAirwaySegLib/panel/scan_choice.py
    UpperAirwaySegLib/panel/settings.py
    UpperAirwaySegLib/panel/torch_setup.py
    UpperAirwaySegLib/panel/worker_process.py
    UpperAirwaySegLib/pipeline.py
    UpperAirwaySegLib/ranges.py
    UpperAirwaySegLib/resources.py
    UpperAirwaySegLib/result.py
    UpperAirwaySegLib/scan.py
    UpperAirwaySegLib/scene/__init__.py
    UpperAirwaySegLib/scene/frame_segments.py
    UpperAirwaySegLib/scene/loading.py
    UpperAirwaySegLib/scene/marks.py
    UpperAirwaySegLib/scene/options.py
    UpperAirwaySegLib/scene/plots.py
    UpperAirwaySegLib/scene/result_nodes.py
    UpperAirwaySegLib/scene/results.py
    UpperAirwaySegLib/scene/segments.py
    UpperAirwaySegLib/scene/sequences.py
    UpperAirwaySegLib/scene/series_nodes.py
    UpperAirwaySegLib/scene/static_nodes.py
    UpperAirwaySegLib/scene/steps.py
    UpperAirwaySegLib/scene/surfaces.py
    UpperAirwaySegLib/scene/tables.py
    UpperAirwaySegLib/scene/views.py
    UpperAirwaySegLib/scene/volumes.py
    UpperAirwaySegLib/segmentation.py
    UpperAirwaySegLib/series.py
    UpperAirwaySegLib/series_draft.py
    UpperAirwaySegLib/series_pipeline.py
    UpperAirwaySegLib/series_result.py
    UpperAirwaySegLib/synthetic.py
    UpperAirwaySegLib/training/__init__.py
    UpperAirwaySegLib/training/appearance.py
    UpperAirwaySegLib/training/cases.py
    UpperAirwaySegLib/training/cine_patches.py
    UpperAirwaySegLib/training/deform.py
    UpperAirwaySegLib/training/loop.py
    UpperAirwaySegLib/training/optimiser.py
    UpperAirwaySegLib/training/patches.py
    UpperAirwaySegLib/training/prepared.py
    UpperAirwaySegLib/training/recipes.py
    UpperAirwaySegLib/training/trainer.py
    UpperAirwaySegLib/training/window.py
    UpperAirwaySegLib/version.py
    UpperAirwaySegLib/worker.py
  RESOURCES
    Resources/Atlas/atlas.nii.gz
    Resources/Icons/UpperAirwaySeg.png
    Resources/LICENSE.md
    Resources/Models/axial_locator/model.json
    Resources/Models/axial_locator/weights.npz
    Resources/Models/axial_lumen/model.json
    Resources/Models/axial_lumen/weights.npz
    Resources/Models/locator/model.json
    Resources/Models/locator/weights.npz
    Resources/Models/lower_lumen/model.json
    Resources/Models/lower_lumen/weights.npz
    Resources/Models/sagittal_locator/model.json
    Resources/Models/sagittal_locator/weights.npz
    Resources/Models/sagittal_lumen/model.json
    Resources/Models/sagittal_lumen/weights.npz
    Resources/Models/tissues/model.json
    Resources/Models/tissues/weights.npz
    Resources/Models/upper_lumen/model.json
    Resources/Models/upper_lumen/weights.npz
    Resources/Models/volume_lumen/model.json
    Resources/Models/volume_lumen/weights.npz
    Resources/UI/UpperAirwaySeg.ui
  )

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
