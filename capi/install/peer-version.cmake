# The interface is that of the peer's series 3, and serves a request for any version up to it.
set(PACKAGE_VERSION 3)
if(PACKAGE_FIND_VERSION_MAJOR LESS_EQUAL 3)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
