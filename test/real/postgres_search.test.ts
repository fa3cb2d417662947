import { testSearch } from "../store/search.ts";
import { usePostgres } from "./support/postgres.ts";

testSearch(usePostgres().newDatabase);
