# Runs SUITE on the families of PLUGIN, an operation at a time, and looks for the line that each
# planted fault must give. The sound family must pass beside them, whatever crashes or hangs.
cmake_minimum_required(VERSION 3.18)

# expect(OPTIONS ... LINES ...). A line begins with its fault, and ".*" stays within it.
function(expect)
    cmake_parse_arguments(PARSE_ARGV 0 given "" "" "OPTIONS;LINES")
    list(TRANSFORM given_LINES REPLACE "^([a-z]+) .*" "mock_\\1" OUTPUT_VARIABLE families)
    execute_process(
        COMMAND ${SUITE} --plugin ${PLUGIN} --faults 3 ${given_OPTIONS} mock mock_sound ${families}
        OUTPUT_VARIABLE output RESULT_VARIABLE status)
    list(TRANSFORM given_LINES PREPEND "FAIL mock_")
    foreach(line IN LISTS given_LINES ITEMS "mock_sound: 0 of .* failed, 0 not run")
        string(REPLACE ".*" "[^\n]*" one_line "${line}")
        if(NOT output MATCHES "${one_line}")
            message(FATAL_ERROR "with ${given_OPTIONS}, no line matches \"${line}\" in:\n${output}")
        endif()
    endforeach()
    if(NOT status EQUAL 1)
        message(FATAL_ERROR "with ${given_OPTIONS}, the suite's status is ${status}; expected 1")
    endif()
endfunction()

set(anywhere
    "overruns .* wrote outside y"
    "scribbles .* wrote to (x|ids)"
    "greedy .* wrote outside workspace"
    "crashes .*: Killed"
    "misspelt .* binding: .*#error")
set(with_x ${anywhere}
    "skips .* wrong"
    "unstrided .* strides [1-9].* wrong"
    "unsteady .* not the same bits")
set(with_bias ${with_x} "unbiased .* bias.*: .* wrong")

expect(OPTIONS --small --kernels 9 --timeout 3 --only plain LINES ${with_bias}
    "skips .* tokens=9 .* [(]72 unwritten, 0 NaN or inf[)] in rows 8-8, columns 0-71"
    "unstrided .* [1-9][0-9]* NaN or inf"
    "narrow .* strides 2147483712,2147483712: .* wrong"
    "overruns .* wrote outside y, at .0,72"
    "crashes .* tokens=3 .*: Killed"
    "hangs .* tokens=3 .*: hung")
foreach(operation dense batched grouped gather moe)
    expect(OPTIONS --only "epilogues: ${operation} nvfp4 bf16" LINES ${with_bias})
endforeach()
expect(OPTIONS --timeout 1 --only "epilogues: moe mxfp4" LINES "hangs .*: hung")
expect(OPTIONS --only "quantized: moe nvfp4" LINES ${with_bias})
expect(OPTIONS --only "embedding nvfp4 bf16" LINES ${anywhere}
    "skips .* unwritten" "unsteady .* column 0 is")
foreach(operation input_gradient weight_gradient)
    expect(OPTIONS --only "random gradients: ${operation}" LINES ${with_x})
endforeach()
