import { storeContract } from "../store/contract.ts";
import { testCrashes } from "../store/crashes.ts";
import { usePostgres } from "./support/postgres.ts";

const { newDatabase } = usePostgres();

storeContract(newDatabase);
testCrashes(newDatabase);
