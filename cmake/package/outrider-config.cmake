# Defines outrider::sampling. OUTRIDER_WITH_CUDA says whether it has the CUDA back end.

include(CMakeFindDependencyMacro)
find_dependency(Threads)

set(OUTRIDER_WITH_CUDA @OUTRIDER_WITH_CUDA@)
if(OUTRIDER_WITH_CUDA)
  find_dependency(CUDAToolkit @CUDAToolkit_VERSION_MAJOR@)
  if(NOT TARGET NCCL::nccl)
    get_filename_component(outrider_nccl_at_build "@NCCL_LIBRARY@" DIRECTORY)
    find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 PATH_SUFFIXES lib
                 HINTS ENV NCCL_ROOT ${CUDAToolkit_LIBRARY_DIR} ${outrider_nccl_at_build})
    if(NOT NCCL_LIBRARY)
      set(outrider_FOUND FALSE)
      set(outrider_NOT_FOUND_MESSAGE "NCCL was not found (install it or set NCCL_ROOT)")
      return()
    endif()
    add_library(NCCL::nccl UNKNOWN IMPORTED)
    set_target_properties(NCCL::nccl PROPERTIES IMPORTED_LOCATION ${NCCL_LIBRARY})
  endif()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/outrider-targets.cmake)
