# Ends a pip install that lacks system packages with the command that installs them.
if(CMAKE_HOST_UNIX)
    execute_process(COMMAND sh ${CMAKE_CURRENT_LIST_DIR}/../scripts/deps.sh --check build
                    RESULT_VARIABLE failed ERROR_VARIABLE advice)
    if(failed)
        message(FATAL_ERROR "${advice}")
    endif()
endif()
