import { testFollowers } from "./followers.ts";
import { sqliteUrl } from "./support.ts";

testFollowers(sqliteUrl);
