# Read by curl's build. Most of its time would go into reading windows.h once for each file.
cmake_language(DEFER CALL target_precompile_headers libcurl PRIVATE lib/curl_setup.h)
