package reduce

import "testing"

// Where the other tests run the AVX-512 loops, this runs what older processors do.
func TestWithoutAVX512(t *testing.T) {
	defer func(had bool) { avx512 = had }(avx512)
	avx512 = false
	TestFoldEqualsPortable(t)
	t.Run("many values", TestFoldEqualsPortableOnManyValues)
}
