set(MODULE_NAME UpperAirwaySeg)

slicerMacroBuildScriptedModule(
  NAME ${MODULE_NAME}
  SCRIPTS UpperAirwaySeg.py
  WITH_GENERIC_TESTS
  )

install(
  FILES "${PROJECT_SOURCE_DIR}/LICENSE.txt"
  DESTINATION "${Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR}"
  COMPONENT RuntimeLibraries
  )
