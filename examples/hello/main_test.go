package main

func Example() {
	main()
	// Output: nobody else holds stock/42
}
