// Package examples has a program in each folder. Start one with
//
//	goccl run -n 4 ./examples/train
//
// None needs a GPU, and each uses them if there is one for each rank.
package examples
