package learner

import (
	"fmt"

	"github.com/rangekit/rangekit/rangedesc"
)

// StoreError names the store that made a change fail, so that the next attempt
// can try another. Get it with errors.As.
type StoreError struct {
	Store rangedesc.StoreID
	Err   error // What went wrong there.
}

func (e *StoreError) Error() string { return fmt.Sprintf("%v: %v", e.Store, e.Err) }

// Unwrap returns Err.
func (e *StoreError) Unwrap() error { return e.Err }
