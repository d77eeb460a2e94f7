# The installed tree. Nothing in it names the prefix, so it can be moved. A wheel takes the
# component `runtime` alone.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(data_dir ${CMAKE_INSTALL_DATADIR}/bqtune)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/bq)
set(generated ${PROJECT_BINARY_DIR}/generated)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(bqtune bqtune-daemon PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
set_target_properties(bq_checkpoint PROPERTIES INSTALL_RPATH $ORIGIN EXPORT_NAME checkpoint)
set_target_properties(bq_torch PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(bq_static PROPERTIES EXPORT_NAME static)

# The program finds the shipped configs by these paths, in a build folder and once installed.
file(RELATIVE_PATH bin_to_data ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/bqtune)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/bqtune-data)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/configs ${PROJECT_BINARY_DIR}/bqtune-data/configs SYMBOLIC)
set_source_files_properties(tuner/base/installed.c TARGET_DIRECTORY bq_tuner PROPERTIES
    COMPILE_DEFINITIONS "BQ_BUILT_DATA=\"bqtune-data\";BQ_INSTALLED_DATA=\"${bin_to_data}\"")

install(TARGETS bqtune bqtune-daemon COMPONENT runtime)
install(TARGETS bq bq_checkpoint EXPORT shared
    LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS bq_torch LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT runtime)
install(DIRECTORY configs DESTINATION ${data_dir} COMPONENT runtime)

install(TARGETS bq_static EXPORT static
    ARCHIVE COMPONENT development INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY kernels/include/ TYPE INCLUDE COMPONENT development)
install(DIRECTORY examples DESTINATION ${data_dir} COMPONENT development)
foreach(kind shared static)
    install(EXPORT ${kind} NAMESPACE bq:: FILE bq-${kind}.cmake DESTINATION ${package_dir}
        COMPONENT development)
endforeach()
write_basic_package_version_file(${generated}/bq-config-version.cmake
    COMPATIBILITY SameMajorVersion)
install(FILES cmake/bq-config.cmake ${generated}/bq-config-version.cmake DESTINATION ${package_dir}
    COMPONENT development)

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(library bq bq_checkpoint)
    configure_file(cmake/${library}.pc.in ${generated}/${library}.pc @ONLY)
    install(FILES ${generated}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
        COMPONENT development)
endforeach()

add_custom_command(OUTPUT ${generated}/bqtune.1
    COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:bqtune> -DVERSION=${PROJECT_VERSION}
            -DTEMPLATE=${PROJECT_SOURCE_DIR}/deploy/bqtune.1.in -DOUTPUT=${generated}/bqtune.1
            -P ${PROJECT_SOURCE_DIR}/cmake/manual.cmake
    DEPENDS bqtune bqtune-daemon deploy/bqtune.1.in cmake/manual.cmake VERBATIM)
add_custom_target(installables ALL DEPENDS ${generated}/bqtune.1 bq_static bq_torch)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME system)
install(FILES ${generated}/bqtune.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES deploy/completion.bash RENAME bqtune
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES deploy/completion.zsh RENAME _bqtune
    DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
install(FILES deploy/bqtune.service DESTINATION ${data_dir})
install(FILES README.md LICENSE TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY docs TYPE DOC)
