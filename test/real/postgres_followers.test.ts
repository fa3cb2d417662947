import { testFollowers } from "../store/followers.ts";
import { usePostgres } from "./support/postgres.ts";

testFollowers(usePostgres().newDatabase);
