import { testSearch } from "./search.ts";

testSearch(() => "memory");
