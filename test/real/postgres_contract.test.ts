import { storeContract } from "../store/contract.ts";
import { usePostgres } from "./support/postgres.ts";

storeContract(usePostgres().newDatabase);
