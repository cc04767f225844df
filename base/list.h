#pragma once

#include <boost/intrusive/list.hpp>

namespace base {

// An intrusive list whose members leave it when they are destroyed.
using AutoUnlink =
    boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
template <class T>
using AutoList = boost::intrusive::list<T, boost::intrusive::constant_time_size<false>>;

}  // namespace base
