# Included by llama-cpp-python's CMakeLists.txt, to build only what warmlm loads.

# Its CMakeLists.txt forces the cache entry on, and a plain variable hides that entry.
set(LLAMA_BUILD_COMMON OFF)
set(LLAMA_ALL_WARNINGS OFF)

function(optimise target level)
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(sources ${target} SOURCES)
    list(TRANSFORM ARGN APPEND .cpp)
    # Of a template's copies the linker keeps the first, which must not be a slow one.
    if(level STREQUAL -O0)
        list(REMOVE_ITEM sources ${ARGN})
        set_property(TARGET ${target} PROPERTY SOURCES ${sources} ${ARGN})
    endif()
    list(TRANSFORM ARGN PREPEND "${folder}/")
    set_property(SOURCE ${ARGN} TARGET_DIRECTORY ${target} APPEND PROPERTY COMPILE_OPTIONS ${level})
endfunction()

# Optimising takes most of the time. All of ggml keeps its -O3, and so does what loops over tokens,
# cells or pixels. What loads a model or lays out a graph gets -O1. The bindings need the symbols of
# the rest, but warmlm never runs it.
function(optimise_what_runs)
    target_compile_options(llama PRIVATE -O1)
    optimise(llama -O3
        llama-batch llama-context llama-graph llama-vocab unicode llama-moe-cache
        llama-kv-cache llama-kv-cache-iswa llama-kv-cache-dsv4
        llama-memory-hybrid llama-memory-hybrid-idx llama-memory-recurrent)
    optimise(llama -O0 llama-chat llama-grammar llama-model-saver llama-quant unicode-data)
    if(TARGET mtmd)
        target_compile_options(mtmd PRIVATE -O1)
        optimise(mtmd -O3 mtmd-image)
        optimise(mtmd -O0 mtmd-audio mtmd-helper mtmd-helper-gen)
    endif()
endfunction()
cmake_language(DEFER CALL optimise_what_runs)
