"""What each worker runs when the job is a function."""

import pickle
import sys

if __name__ == "__main__":
    with open(sys.argv.pop(), "rb") as parcel:
        sys.path[:] = pickle.load(parcel)  # first, as the function's imports need it
        function, args, kwargs = pickle.load(parcel)
    function(*args, **kwargs)
